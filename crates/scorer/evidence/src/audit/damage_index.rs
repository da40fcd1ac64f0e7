//! Ensures that a damaged entry that may be a write results in an action, so that it never reads as "nobody acted".

use std::collections::BTreeMap;

use foldhash::HashSet;
use understudy_core::action::{Action, ActionKind};
use understudy_core::actor::ActorRules;
use understudy_core::evidence::{ActorClass, EvidenceSource, ObservedAction};
use understudy_core::kubernetes::Kind;
use understudy_core::target::Target;

use super::reduced_entry::DamagedEntry;
use crate::fact::{Fact, FactDetail};

/// The damaged entries of one window of facts, by id.
pub struct DamageIndex<'a>(BTreeMap<&'a str, DamagedCopies<'a>>);

/// The damaged copies of one entry. Overlapping exports can estimate different times for it.
#[derive(Default)]
struct DamagedCopies<'a> {
    /// The copies in time order. The first one is used.
    copies: Vec<(&'a Fact, &'a DamagedEntry)>,
    has_write: bool,
    has_intact_copy: bool,
}

impl<'a> DamageIndex<'a> {
    /// Indexes `facts`, which must be in time order.
    pub fn new(facts: &'a [Fact]) -> Self {
        let mut entries = BTreeMap::<_, DamagedCopies>::new();
        for fact in facts {
            if let FactDetail::DamagedEntry(entry) = &fact.detail {
                entries.entry(&*entry.id).or_default().copies.push((fact, entry));
            }
        }
        for fact in facts {
            if let FactDetail::Write(write) = &fact.detail
                && let Some(entry) = entries.get_mut(&*write.id)
            {
                entry.has_write |= entry.copies[0].0.time == fact.time;
                entry.has_intact_copy |= entry.copies.iter().all(|(copy, _)| copy.time != fact.time);
            }
        }
        Self(entries)
    }

    /// Returns true if `fact` is a write from a damaged entry, and another copy of that entry is used instead.
    pub fn is_superseded(&self, fact: &Fact) -> bool {
        let FactDetail::Write(write) = &fact.detail else { return false };
        self.0.get(&*write.id).is_some_and(|entry| {
            let copy_index = entry.copies.iter().position(|(copy, _)| copy.time == fact.time);
            copy_index.is_some_and(|index| index > 0 || entry.has_intact_copy)
        })
    }

    /// Gives the `actions` of damaged entries their time range, and appends an `Unclear` action for each damaged entry
    /// that has no effective one. With a lost body or an estimated time, a write that seems to be a no-op may not be one.
    pub fn complete_actions(mut self, actions: &mut Vec<ObservedAction>, rules: &ActorRules) {
        self.0.retain(|_, entry| !entry.has_intact_copy);
        let mut classified_ids = HashSet::default();
        actions.retain_mut(|action| {
            let write_id = action.id.split_once('#').map_or(&*action.id, |(write_id, _)| write_id);
            let Some((&id, entry)) = self.0.get_key_value(write_id) else { return true };
            (action.not_before, action.inferred) = (entry.copies[0].1.not_before, true);
            classified_ids.extend(action.no_effect_reason.is_none().then_some(id));
            action.no_effect_reason.is_none()
        });
        let unclassified_entries = self.0.iter().filter(|(id, _)| !classified_ids.contains(*id));
        actions.extend(unclassified_entries.filter_map(|(_, entry)| entry.build_unclear_action(rules)));
    }
}

impl DamagedCopies<'_> {
    /// Returns `None` if the sender is automation.
    fn build_unclear_action(&self, rules: &ActorRules) -> Option<ObservedAction> {
        let (Fact { time, object, origin, .. }, entry) = self.copies[0];
        let is_target = !object.name.is_empty() && (object.is_workload() || object.kind == Kind::Node);
        let sender = entry.requester.as_ref().map(|requester| requester.classify_actor(rules));
        let (actor, actor_class) = match sender.unwrap_or(("", ActorClass::Human)) {
            (_, ActorClass::Automation) => return None,
            // The object was not attributed to a workload, and scoring considers such an action only if it is a human's.
            (actor, _) if !is_target && !self.has_write => (actor, ActorClass::Human),
            sender => sender,
        };
        let namespace = (!object.namespace.is_empty()).then(|| object.namespace.clone());
        let target = if is_target { object.to_target() } else { Target { namespace, ..Target::default() } };
        let action = Action::new(ActionKind::Unclear, target);
        Some(ObservedAction {
            not_before: entry.not_before,
            inferred: true,
            origin: origin.clone(),
            ..ObservedAction::new(*time, action, actor, actor_class, EvidenceSource::Audit, entry.id.to_string())
        })
    }
}
