//! Distinguishes node drains from individual pod deletions.

use std::collections::HashMap;

use understudy_core::action::{Action, ActionKind};
use understudy_core::evidence::{ActorClass, ObservedAction};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::drain::{
    DrainStep, MAX_DRAIN_DURATION, NodeDrain, RemovalMethod, is_cordon_part_of_drain,
};
use understudy_core::target::Target;
use understudy_core::{Name, Time};

/// A request that listed the pods of a node, as `kubectl drain` does.
pub struct NodePodListing {
    pub time: Time,
    pub actor: Box<str>,
    pub node: Box<str>,
}

/// A pod's deletion or eviction.
pub struct PodRemoval {
    pub action: ObservedAction,
    pub node: Option<Box<str>>,
    pub method: RemovalMethod,
}

/// A cordon or pod listing that indicates that an actor may be draining a node.
struct DrainIndicator {
    time: Time,
    node: Box<str>,
    /// The index of the cordon in `actions`, or `None` for a pod listing.
    cordon_index: Option<usize>,
}

/// Appends each of `removals` to `actions`, either unchanged or merged into one drain action that replaces its cordon.
pub fn classify_pod_removals(
    mut removals: Vec<PodRemoval>,
    listings: Vec<NodePodListing>,
    actions: &mut Vec<ObservedAction>,
) {
    let mut indicators: HashMap<Name, Vec<DrainIndicator>> = HashMap::new();
    for (index, action) in actions.iter().enumerate().filter(|(_, action)| is_possible_cordon(action)) {
        let indicator = DrainIndicator {
            time: action.at,
            node: action.action.target.workload.as_str().into(),
            cordon_index: Some(index),
        };
        indicators.entry(action.actor.clone()).or_default().push(indicator);
    }
    for NodePodListing { time, actor, node } in listings {
        indicators.entry(actor.into()).or_default().push(DrainIndicator { time, node, cordon_index: None });
    }
    indicators.values_mut().for_each(|indicators| indicators.sort_by_key(|indicator| indicator.time));
    removals.sort_by_key(|removal| removal.action.at);

    // Each indicator starts a separate drain, which is keyed by its actor, node and time.
    let mut drains: HashMap<(Name, &str, Time), NodeDrain> = HashMap::new();
    let (mut is_replaced_by_drain, mut moved_workloads) = (vec![false; actions.len()], Vec::new());
    for PodRemoval { action, node, method } in removals {
        let indicators = indicators.get(&action.actor).map_or_default(Vec::as_slice);
        let recent_indicators = || {
            let earlier_indicators =
                indicators[..indicators.partition_point(|indicator| indicator.time <= action.at)].iter().rev();
            let recent_indicators =
                earlier_indicators.take_while(|indicator| action.at - indicator.time <= MAX_DRAIN_DURATION);
            recent_indicators.filter(|indicator| node.as_ref().is_none_or(|node| *node == indicator.node))
        };
        let Some(indicator) = recent_indicators().next() else {
            actions.push(action);
            continue;
        };
        let drain = drains.entry((action.actor.clone(), &indicator.node, indicator.time));
        let step = drain.or_insert(NodeDrain::new(indicator.time)).add_removal(action.at, method);
        // A person's drain is also an action on each workload whose pods it moves.
        if step != DrainStep::Unrelated && action.is_effective_human_action() {
            let moved = Action::new(ActionKind::Drain, action.action.target.clone());
            moved_workloads.push(ObservedAction {
                action: moved,
                id: format!("{}#moved", action.id),
                ..action.clone()
            });
        }
        match step {
            DrainStep::Unrelated => actions.push(action),
            // Another command would have listed the node's pods, so a delayed removal is part of this drain.
            DrainStep::Subsequent | DrainStep::Delayed => {}
            DrainStep::First => {
                let same_command_indicators =
                    recent_indicators().take_while(|other| is_cordon_part_of_drain(other.time, action.at));
                if let Some(index) = same_command_indicators
                    .filter(|other| other.node == indicator.node)
                    .find_map(|other| other.cordon_index)
                {
                    is_replaced_by_drain[index] = true;
                }
                actions.push(ObservedAction {
                    action: Action::new(ActionKind::Drain, Target::new_node(&indicator.node)),
                    object: None,
                    ..action
                });
            }
        }
    }
    let mut is_replaced_by_drain = is_replaced_by_drain.into_iter();
    actions.retain(|_| is_replaced_by_drain.next() != Some(true));
    actions.extend(moved_workloads);
}

/// Returns true if `action` may have made a node unschedulable. Autoscalers taint a node instead of cordoning it, and a
/// patch without a logged body is classified as unclear.
fn is_possible_cordon(action: &ObservedAction) -> bool {
    let may_block_scheduling = match action.action.kind {
        ActionKind::Cordon | ActionKind::Unclear => true,
        ActionKind::Edit => action.actor_class == ActorClass::Automation,
        _ => false,
    };
    may_block_scheduling && action.no_effect_reason.is_none() && action.action.target.has_kind(Kind::Node)
}
