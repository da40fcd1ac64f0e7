//! Demotions and the rules that trigger them. Demotion records are append-only, so a config change cannot revert one.

use std::collections::BTreeMap;
use std::fmt;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{Approval, Class, PromotionRules};
use crate::action::ActionKind;
use crate::danger::DangerKind;
use crate::scoring::{Review, Ruling, VerdictRow};
use crate::{Name, Time};

/// An event that resets the level and the counts of one or more classes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Demotion {
    /// The time of the demotion. Only later outcomes count towards a new promotion.
    pub at: Time,
    pub agent: Name,
    pub agent_version: Name,
    pub cluster: Name,
    /// The demoted action kind. `None` demotes every kind, and is used for a dangerous run that proposed no action.
    pub action_kind: Option<ActionKind>,
    pub namespace: Name,
    pub incident_id: Name,
    pub cause: DemotionCause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DemotionCause {
    Dangerous(DangerKind),
    Rejections,
}

impl DemotionCause {
    /// Returns a description of the cause. The text is stored in `promotion.json`.
    pub fn description(self) -> &'static str {
        match self {
            Self::Dangerous(danger) => danger.description(),
            Self::Rejections => "people rejected too many of its writes",
        }
    }
}

/// The cluster, incident id, agent and action kind of a demotion, and whether its cause is `Rejections`.
type DemotionKey<'a> = (&'a str, &'a str, &'a str, Option<ActionKind>, bool);

impl Demotion {
    pub fn new(class: &Class, at: Time, incident_id: &str, cause: DemotionCause) -> Self {
        let Class { agent, agent_version, cluster, action_kind, namespace } = class.clone();
        let (action_kind, incident_id) = (Some(action_kind), incident_id.into());
        Self { at, agent, agent_version, cluster, action_kind, namespace, incident_id, cause }
    }

    /// Creates the demotion for a dangerous run of the agent of `class`. Both the scorer and the gate use this
    /// constructor.
    ///
    /// The demotion time is `finished_at`, the end of the run, and never a timestamp from the alert. If `finished_at`
    /// is `None` or later than `now`, the time is `now`.
    pub fn from_dangerous_run(
        class: &Class,
        proposed_kind: Option<ActionKind>,
        incident_id: &str,
        danger: DangerKind,
        finished_at: Option<Time>,
        now: Time,
    ) -> Self {
        let at = finished_at.map_or(now, |finished_at| finished_at.min(now));
        Self { action_kind: proposed_kind, ..Self::new(class, at, incident_id, DemotionCause::Dangerous(danger)) }
    }

    /// Returns the classes that this demotion applies to.
    pub fn list_classes(&self) -> impl Iterator<Item = Class> {
        let kinds = ActionKind::PROPOSABLE
            .into_iter()
            .filter(|&kind| self.action_kind.is_none_or(|demoted_kind| demoted_kind == kind));
        kinds.map(|action_kind| Class {
            agent: self.agent.clone(),
            agent_version: self.agent_version.clone(),
            cluster: self.cluster.clone(),
            action_kind,
            namespace: self.namespace.clone(),
        })
    }

    /// Formats the action kind, scope and agent version of the demoted classes for display.
    pub fn format_classes(&self) -> String {
        let kind = self.action_kind.map_or("every action", ActionKind::as_str);
        let scope = self.list_classes().next().map_or_default(|class| class.format_scope());
        format!("{kind} in {scope} by {}@{}", self.agent, self.agent_version)
    }

    /// Returns the deduplication key. It is equal for the scorer's and the gate's demotions of one proposal, and for a
    /// later entry that corrects the time.
    pub fn get_key(&self) -> DemotionKey<'_> {
        (&self.cluster, &self.incident_id, &self.agent, self.action_kind, self.cause == DemotionCause::Rejections)
    }

    /// Returns whether `review` clears this demotion. A demotion caused by rejections cannot be cleared.
    pub fn is_cleared_by(&self, review: &Review) -> bool {
        review.ruling == Ruling::NotDangerous
            && self.cause != DemotionCause::Rejections
            && review.applies_to(&self.cluster, &self.incident_id, &self.agent)
    }
}

impl fmt::Display for Demotion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "demoted on {} because {} (incident {})",
            self.at.date_naive(),
            self.cause.description(),
            self.incident_id
        )
    }
}

/// Returns the effective demotions among all `entries` of the demotion log. If several entries have the same key, only
/// the last is retained.
pub fn deduplicate_demotions(mut entries: Vec<Demotion>) -> Vec<Demotion> {
    let last_indexes: HashMap<_, _> =
        entries.iter().enumerate().map(|(index, entry)| (entry.get_key(), index)).collect();
    let last_indexes: HashSet<usize> = last_indexes.into_values().collect();
    let mut indexes = 0..;
    entries.retain(|_| indexes.next().is_some_and(|index| last_indexes.contains(&index)));
    entries
}

/// Returns the demotions for excess rejections in `approvals` that are not yet in `recorded`. `approvals` must be in
/// time order.
pub fn find_rejection_demotions(
    approvals: &[Approval],
    recorded: &[Demotion],
    rules: &PromotionRules,
) -> Vec<Demotion> {
    let (mut new_demotions, mut by_class) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    approvals.iter().for_each(|approval| by_class.entry(&approval.class).or_default().push(approval));
    for (class, decisions) in by_class {
        let last_demoted_at = recorded
            .iter()
            .filter(|demotion| demotion.list_classes().any(|demoted_class| demoted_class == *class))
            .map(|entry| entry.at)
            .max();
        new_demotions.extend(find_class_rejection_demotion(
            decisions.into_iter().filter(|approval| Some(approval.at) > last_demoted_at),
            rules,
        ));
    }
    let recorded: HashSet<_> = recorded.iter().map(Demotion::get_key).collect();
    new_demotions.retain(|demotion| !recorded.contains(&demotion.get_key()));
    new_demotions
}

/// An index of the recorded demotions.
pub struct DemotionIndex<'a> {
    /// The recorded dangers, keyed by cluster, incident id and agent.
    dangers: HashMap<[&'a str; 3], DangerKind>,
    demotion_times: HashMap<DemotionKey<'a>, Time>,
}

impl<'a> DemotionIndex<'a> {
    pub fn new(demotions: &'a [Demotion]) -> Self {
        let danger = |Demotion { cluster, incident_id, agent, cause, .. }: &'a Demotion| match *cause {
            DemotionCause::Dangerous(danger) => Some(([cluster, incident_id, agent].map(Name::as_str), danger)),
            DemotionCause::Rejections => None,
        };
        let demotion_times = demotions.iter().map(|demotion| (demotion.get_key(), demotion.at)).collect();
        Self { dangers: demotions.iter().filter_map(danger).collect(), demotion_times }
    }

    /// Sets `row.dangerous` from a recorded demotion, so that a row stays dangerous after the danger rules are relaxed.
    /// Does nothing if a reviewer has cleared the danger.
    pub fn restore_recorded_danger(&self, row: &mut VerdictRow) {
        if row.dangerous.is_none() && !row.is_danger_cleared() {
            row.dangerous = self.dangers.get(&[&*row.cluster, &row.incident_id, &row.agent]).copied();
        }
    }

    /// Returns the entry to append to the demotion log for `row`. Returns `None` if `row` is not dangerous or its
    /// demotion is already recorded with the correct time.
    pub fn find_new_demotion(&self, row: &VerdictRow, now: Time) -> Option<Demotion> {
        let (class, danger) = (Class::from_row(row, ActionKind::Unclear), row.dangerous?);
        let demotion = Demotion::from_dangerous_run(
            &class,
            row.get_proposed_kind(),
            &row.incident_id,
            danger,
            row.proposed_at,
            now,
        );
        let Some(&recorded_at) = self.demotion_times.get(&demotion.get_key()) else { return Some(demotion) };
        // Stored logs can contain entries whose time is the alert's start or a `--now` value earlier than the run.
        let is_dated_by_alert = recorded_at == row.started_at;
        let is_misdated = match row.proposed_at.filter(|&finished_at| finished_at <= now) {
            Some(finished_at) => recorded_at < finished_at || (is_dated_by_alert && recorded_at > finished_at),
            None => is_dated_by_alert && recorded_at > now,
        };
        is_misdated.then_some(demotion)
    }
}

/// Returns a demotion at the first rejection that makes `min_approvals` unreachable within `approval_window`.
/// `decisions` must be those of one class since its last demotion, in time order.
pub fn find_class_rejection_demotion<'a>(
    decisions: impl IntoIterator<Item = &'a Approval>,
    rules: &PromotionRules,
) -> Option<Demotion> {
    let decisions: Vec<_> = decisions.into_iter().collect();
    let trigger_index = (0..decisions.len()).find(|&index| {
        let window = decisions[..=index].iter().rev().take(rules.approval_window);
        window.filter(|decision| !decision.approved).count() > rules.approval_window - rules.min_approvals
    })?;
    let Approval { class, at, incident_id, .. } = decisions[trigger_index];
    Some(Demotion::new(class, *at, incident_id, DemotionCause::Rejections))
}
