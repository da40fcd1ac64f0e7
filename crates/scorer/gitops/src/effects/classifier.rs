//! Classifies the object changes of a merge as actions. A change that may apply to another cluster is unclear.

use std::collections::BTreeMap;
use std::rc::Rc;

use understudy_core::action::ActionKind;
use understudy_core::change::{self, TemplateHistory};
use understudy_core::kubernetes::Kind;
use understudy_core::target::{ObjectRef, Target};

use super::merge_effect::MergeEffect;
use super::release;
use super::workload_history::WorkloadHistories;
use crate::ambiguity::{AmbiguityCounts, AmbiguityReason};
use crate::manifests::{DeployedObject, KindCategory, ManifestTree, ObjectDiff, ObjectKey};

/// The instances of one object, one per environment that deploys it.
type ObjectInstances = Vec<Rc<DeployedObject>>;

/// Classifies the modified and deleted objects in `diff`, updating `histories` and `ambiguities`.
pub(crate) fn classify_diff(
    diff: ObjectDiff,
    is_revert: bool,
    tree: &ManifestTree,
    histories: &mut WorkloadHistories,
    ambiguities: &mut AmbiguityCounts,
) -> Vec<MergeEffect> {
    let mut instances_by_key: BTreeMap<ObjectKey, (ObjectInstances, ObjectInstances)> = BTreeMap::new();
    diff.before.into_iter().for_each(|old| instances_by_key.entry(old.to_key()).or_default().0.push(old));
    for new in diff.after {
        // Objects that did not exist before are skipped: a creation is not an action.
        instances_by_key.get_mut(&new.to_key()).into_iter().for_each(|(_, after)| after.push(new.clone()));
    }
    let mut classifier = ChangeClassifier { is_revert, tree, histories, ambiguities };
    instances_by_key
        .into_iter()
        .flat_map(|(key, (before, after))| classifier.classify_instances(&key, before, after))
        .collect()
}

struct ChangeClassifier<'a> {
    is_revert: bool,
    tree: &'a ManifestTree,
    histories: &'a mut WorkloadHistories,
    ambiguities: &'a mut AmbiguityCounts,
}

impl ChangeClassifier<'_> {
    /// Classifies the change to the object `key`. The result is unclear unless the same change was made in every
    /// environment that could be the scored cluster.
    fn classify_instances(
        &mut self,
        key: &ObjectKey,
        before: ObjectInstances,
        after: ObjectInstances,
    ) -> Vec<MergeEffect> {
        let mut changed_instances: Vec<(Rc<DeployedObject>, Vec<MergeEffect>)> = Vec::new();
        for (old, new) in self.pair_instances(before, after) {
            let effects = match &new {
                Some(new) => self.classify_pair(key, &old, new),
                None => vec![self.build_unclear_effect(&old)],
            };
            changed_instances.extend((!effects.is_empty()).then(|| (new.unwrap_or(old), effects)));
        }
        let Some((first_instance, effects)) = changed_instances.first() else { return Vec::new() };
        let has_same_effects = |other: &[MergeEffect]| {
            other.len() == effects.len() && other.iter().zip(effects).all(|(left, right)| left.is_equivalent_to(right))
        };
        let is_changed_everywhere = changed_instances.len() >= self.tree.get_instances(key).len()
            && changed_instances.iter().all(|(_, other)| has_same_effects(other));
        let ambiguity = match () {
            _ if key.namespace.is_none() => Some(AmbiguityReason::UnknownNamespace),
            _ if !is_changed_everywhere
                || changed_instances
                    .iter()
                    .all(|(instance, _)| self.find_non_production_environment(instance).is_some()) =>
            {
                Some(AmbiguityReason::UnknownEnvironment)
            }
            _ => changed_instances
                .iter()
                .any(|(instance, _)| instance.is_pinned())
                .then_some(AmbiguityReason::PinnedRevision),
        };
        let iter_effects = || changed_instances.iter().flat_map(|(_, effects)| effects);
        let Some(ambiguity) = ambiguity else {
            let mut effects = effects.clone();
            for effect in &mut effects {
                let equivalents: Vec<_> = iter_effects().filter(|other| other.is_equivalent_to(effect)).collect();
                effect.skips_revisions = equivalents.iter().any(|other| other.skips_revisions);
                effect.change.previous_replicas.take_if(|&mut replica_count| {
                    equivalents.iter().any(|equivalent| equivalent.change.previous_replicas != Some(replica_count))
                });
            }
            return effects;
        };
        if iter_effects().any(|effect| effect.change.kind != ActionKind::Unclear) {
            self.ambiguities.record_ambiguity(ambiguity, &first_instance.location().0);
        }
        iter_effects().map(|effect| MergeEffect::new_unclear(effect.target.clone())).collect()
    }

    /// Pairs each instance in `before` with the one in `after` that has the same location, or else the same environment
    /// (its files moved). `None` means that the instance was deleted.
    fn pair_instances(
        &self,
        before: ObjectInstances,
        mut after: ObjectInstances,
    ) -> Vec<(Rc<DeployedObject>, Option<Rc<DeployedObject>>)> {
        let mut take_matching = |predicate: &dyn Fn(&DeployedObject) -> bool| {
            Some(after.remove(after.iter().position(|new| predicate(new))?))
        };
        let mut pairs: Vec<_> = before.into_iter().map(|old| (old, None)).collect();
        for (old, new) in &mut pairs {
            *new = take_matching(&|new| new.location() == old.location());
        }
        for (old, new) in pairs.iter_mut().filter(|(_, new)| new.is_none()) {
            *new = take_matching(&|new| {
                self.find_non_production_environment(new) == self.find_non_production_environment(old)
            });
        }
        pairs
    }

    fn find_non_production_environment(&self, instance: &DeployedObject) -> Option<String> {
        let object = instance.object();
        self.tree.scope().find_non_production_environment(
            &object.source_paths,
            [object.namespace.as_deref().unwrap_or_default(), &object.name],
        )
    }

    fn classify_pair(&mut self, key: &ObjectKey, old: &DeployedObject, new: &DeployedObject) -> Vec<MergeEffect> {
        self.histories.move_history(key, old.location(), new.location());
        if old.is_release() && new.is_release() {
            return release::classify_release_change(
                old,
                new,
                self.is_revert,
                self.tree.scope(),
                self.histories,
                self.ambiguities,
            );
        }
        let is_classifiable = !matches!(key.category, KindCategory::Opaque | KindCategory::Other(_))
            && old.object().kind == new.object().kind;
        let Some((before, after)) = is_classifiable.then(|| old.get_snapshot().zip(new.get_snapshot())).flatten()
        else {
            let is_unchanged = old.extract_content().is_some_and(|content| Some(content) == new.extract_content());
            return if is_unchanged || old == new { Vec::new() } else { vec![self.build_unclear_effect(new)] };
        };
        if key.category == KindCategory::Workload {
            return self.histories.get_or_insert(key, new.location(), None).classify_update(
                &new.to_target(),
                before,
                after,
                self.is_revert,
            );
        }
        let mut changes = change::classify_changes(before, after, &TemplateHistory::default());
        for change in changes.iter_mut().filter(|_| *new.object().kind == *Kind::ConfigMap.as_str()) {
            change.arguments.config_map = Some(key.name.to_string());
        }
        let object = Some(ObjectRef::new(&new.object().kind, &key.name));
        let build_effects = |target: Target| {
            let object = object.clone().filter(|_| target != new.to_target());
            changes.iter().map(move |change| MergeEffect {
                object: object.clone(),
                ..MergeEffect::new(target.clone(), change.clone())
            })
        };
        if changes.is_empty() {
            Vec::new()
        } else {
            self.find_affected_targets(new).into_iter().flat_map(build_effects).collect()
        }
    }

    /// Returns the workloads that the ConfigMap, Secret or HPA `changed_object` applies to, or its own target if none
    /// is known.
    fn find_affected_targets(&self, changed_object: &DeployedObject) -> Vec<Target> {
        let iter_workloads = || self.tree.iter_workloads(&changed_object.object().namespace);
        let namespace = changed_object.object().namespace.as_deref().unwrap_or_default();
        let mut targets: Vec<Target> =
            match changed_object.get_snapshot().and_then(|hpa| hpa.get_scale_target(namespace)) {
                Some(scale_target) => {
                    let is_scale_target = |candidate: &&Rc<DeployedObject>| {
                        candidate.location() == changed_object.location()
                            && candidate.object().iter_names().any(|name| name == scale_target.workload)
                    };
                    vec![
                        iter_workloads()
                            .find(is_scale_target)
                            .map_or(scale_target.clone(), |workload| workload.to_target()),
                    ]
                }
                None => iter_workloads()
                    .filter(|workload| workload.references_config(changed_object.object()))
                    .map(|candidate| candidate.to_target())
                    .collect(),
            };
        targets.dedup();
        if targets.is_empty() { vec![changed_object.to_target()] } else { targets }
    }

    /// Builds an unclear effect on the workload that `[[gitops.map]]` specifies or that has the same name as
    /// `instance`. Falls back to the entire namespace.
    fn build_unclear_effect(&self, instance: &DeployedObject) -> MergeEffect {
        let key = instance.to_key();
        let same_name_workload =
            self.tree.get_instances(&ObjectKey { category: KindCategory::Workload, ..key.clone() }).first();
        MergeEffect::new_unclear(
            match (self.tree.scope().find_workload(&instance.object().source_paths, None), same_name_workload) {
                _ if key.category == KindCategory::Workload && !instance.is_release() => instance.to_target(),
                (Some(mapped_workload), _) => instance.build_sibling_target(&mapped_workload),
                (None, Some(workload)) if !workload.is_release() => workload.to_target(),
                (None, _) => instance.build_sibling_target(""),
            },
        )
    }
}
