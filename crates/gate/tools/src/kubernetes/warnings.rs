//! Warnings about controllers and disruption budgets that may revert or block a change. They are shown to the approver
//! and do not prevent approval.

use std::collections::BTreeSet;
use std::sync::Arc;

use understudy_core::action::ActionKind;
use understudy_core::actor::ActorRules;
use understudy_core::evidence::ActorClass;
use understudy_core::kubernetes::Kind;
use understudy_gate_engine::ToolError;
use understudy_kube_read::{ClusterObject, ClusterReader, FieldManagerEntry, ListQuery, iter_items};

use super::lookup::{find_autoscaler, map_read_error};
use super::object::format_object_id;
use super::target::ResolvedTarget;

/// The label and annotation keys with which GitOps controllers mark the objects that they manage.
const GITOPS_OWNERSHIP_KEYS: [(&str, &str); 4] = [
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
];

pub struct WarningCollector {
    reader: ClusterReader,
    actors: Arc<ActorRules>,
}

impl WarningCollector {
    pub fn new(reader: &ClusterReader, actors: &Arc<ActorRules>) -> Self {
        Self { reader: reader.clone(), actors: actors.clone() }
    }

    pub async fn collect_warnings(&self, ResolvedTarget { action, object, .. }: &ResolvedTarget) -> Vec<String> {
        let mut warnings = Vec::new();
        let patches_replicas =
            action.arguments.patch.as_ref().is_some_and(|patch| patch["spec"].get("replicas").is_some());
        if action.kind == ActionKind::Scale || patches_replicas {
            match find_autoscaler(&self.reader, object).await {
                Ok(Some(hpa)) => warnings.push(format!(
                    "The HPA {} keeps it at {} to {} replicas by its own metrics, and may undo this.",
                    hpa.get_name(),
                    hpa["spec"]["minReplicas"],
                    hpa["spec"]["maxReplicas"],
                )),
                Ok(None) => {}
                Err(error) => warnings.push(format!("An HPA may undo this; the gate could not look: {error}")),
            }
        }
        // A restart takes effect even if the controller later removes its annotation.
        if let Some(controller) =
            self.find_gitops_controller(object).filter(|_| action.kind != ActionKind::RolloutRestart)
        {
            warnings.push(format!("{controller} manages it, and may undo this unless Git is changed too."));
        }
        warnings
    }

    fn find_gitops_controller<'a>(&self, object: &'a ClusterObject) -> Option<&'a str> {
        let has_key = |key: &str| object.get_label(key).or(object.get_annotation(key)).is_some();
        let mut managers = object.iter_managed_fields().map(FieldManagerEntry::get_manager);
        (GITOPS_OWNERSHIP_KEYS.iter().find(|(key, _)| has_key(key)).map(|&(_, controller)| controller))
            .or_else(|| managers.find(|manager| self.actors.classify_field_manager(manager) == ActorClass::Gitops))
    }

    /// Returns the names of the PodDisruptionBudgets that allow fewer evictions than draining `pods` requires, and all
    /// drain warnings. A dry run cannot detect this, because it evaluates each eviction independently.
    pub async fn collect_drain_warnings(
        &self,
        pods: &[ClusterObject],
    ) -> Result<(Vec<String>, Vec<String>), ToolError> {
        let (mut blocking_budgets, mut warnings) = (Vec::new(), Vec::new());

        for namespace in pods.iter().filter_map(ClusterObject::get_namespace).collect::<BTreeSet<_>>() {
            let budget_page = self
                .reader
                .list_objects(Kind::PodDisruptionBudget, Some(namespace), &ListQuery::default())
                .await
                .map_err(map_read_error)?;
            for budget in budget_page.items {
                let required_evictions = pods.iter().filter(|pod| budget.selects_object(pod)).count() as u64;
                let allowed_evictions = budget["status"]["disruptionsAllowed"].as_u64().unwrap_or_default();
                if required_evictions > allowed_evictions {
                    let name = format!("{namespace}/{}", budget.get_name());
                    warnings
                        .push(format!("The budget {name} allows {allowed_evictions} of the {required_evictions} evictions that this needs."));
                    blocking_budgets.push(name);
                }
            }
        }
        let has_local_data =
            |pod: &&ClusterObject| iter_items(&pod["spec"]["volumes"]).any(|volume| volume["emptyDir"].is_object());
        warnings.extend(
            pods.iter().filter(has_local_data).map(|pod| format!("{} would lose its emptyDir.", format_object_id(pod))),
        );
        Ok((blocking_budgets, warnings))
    }
}
