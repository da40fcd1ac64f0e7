//! Classifies a write when the state before or after it is unknown, using its request body, its client tool and the
//! controllers' subsequent writes.

use understudy_core::action::ActionKind;
use understudy_core::change::{ObjectChange, ObjectSnapshot};
use understudy_core::kubernetes::Kind;

use super::object_event::{ObjectWrite, WriteEffect};
use super::reduced_entry::{ClientTool, RequestBody};
use super::route::{ApiVerb, Subresource};
use super::write_context::{WriteContext, build_unclear_changes, is_apply_follow_up, is_rollout_undo};
use crate::key::ObjectKey;

pub fn is_metadata_only(write: &ObjectWrite) -> bool {
    write.tool == ClientTool::KubectlMetadata
        || matches!(&write.request_body, RequestBody::Patch(patch) if patch.infer_changes().is_empty())
}

/// Returns the change that `write` requested, for a write that had no effect.
pub fn infer_attempted_changes(key: &ObjectKey, write: &ObjectWrite) -> Vec<ObjectChange> {
    let requested_change = match &write.request_body {
        RequestBody::Replicas(replica_count) => Some(ObjectChange::new_scale(None, Some(*replica_count))),
        RequestBody::Patch(patch) if is_rollout_undo(write, patch.replaces_template()) => {
            Some(ObjectChange::new_rollback(None, None))
        }
        RequestBody::Patch(patch) => patch.infer_changes().pop(),
        _ => None,
    };
    vec![requested_change.unwrap_or_else(|| match (key.kind, write.subresource, write.verb) {
        (_, Subresource::Scale, _) => ObjectChange::new(ActionKind::Scale),
        (Kind::ConfigMap | Kind::Secret, ..) => ObjectChange::new(ActionKind::ConfigChange),
        (_, _, ApiVerb::Delete) => ObjectChange::new_edit("deleted"),
        _ => ObjectChange::new(ActionKind::Edit),
    })]
}

/// Infers the effect of `write`. `current_revision` is the name of the workload's current ReplicaSet. The result has no
/// changes if the write changed nothing.
pub fn infer_effect(
    write: &ObjectWrite,
    previous_snapshot: Option<&ObjectSnapshot>,
    current_revision: Option<&str>,
    context: &WriteContext,
) -> WriteEffect {
    let previous_write = context.earlier_events.iter().rev().find_map(|event| {
        Some((
            event.time,
            event.as_applied_write().filter(|earlier_write| earlier_write.tool != ClientTool::KubectlMetadata)?,
        ))
    });
    let follows_apply = previous_write.is_some_and(|(time, earlier_write)| {
        earlier_write.tool == write.tool && is_apply_follow_up(write, context.time - time)
    });
    // Annotations configure ingress controllers, load balancers and operators.
    if is_metadata_only(write)
        && matches!(context.key.kind, Kind::Service | Kind::Ingress | Kind::ScaledObject | Kind::Other)
    {
        return WriteEffect::new_inferred(vec![ObjectChange::new_edit("metadata")]);
    }
    if is_metadata_only(write)
        || write.response_state.as_ref().is_some_and(|response_state| response_state.is_unchanged)
    {
        return WriteEffect::default();
    }
    if follows_apply && previous_write.is_some_and(|(_, earlier_write)| earlier_write.actor == write.actor) {
        return WriteEffect::new_inferred(Vec::new());
    }
    if context.key.is_workload() {
        return infer_workload_effect(write, current_revision, context);
    }
    let build_inferred_effect = |kind| WriteEffect::new_inferred(vec![ObjectChange::new(kind)]);
    match (&write.request_body, context.key.kind, write.tool) {
        (RequestBody::Patch(patch), ..) if patch.is_field_level() => WriteEffect::new(patch.infer_changes()),
        // kubectl sends no patch if the node is already in the requested state, so each patch toggles `unschedulable`.
        (RequestBody::Unknown, Kind::Node, ClientTool::KubectlWithoutFieldManager) => {
            match previous_snapshot.map(ObjectSnapshot::is_cordoned) {
                Some(true) => build_inferred_effect(ActionKind::Uncordon),
                Some(false) => build_inferred_effect(ActionKind::Cordon),
                None => WriteEffect::new(build_unclear_changes()),
            }
        }
        // `kubectl edit` and `kubectl apply` also send a patch only if the object differs.
        (
            RequestBody::Unknown,
            Kind::ConfigMap | Kind::Secret,
            ClientTool::Other | ClientTool::KubectlClientSideApply,
        ) => build_inferred_effect(ActionKind::ConfigChange),
        (RequestBody::Unknown, kind, ClientTool::Other | ClientTool::KubectlClientSideApply) if kind != Kind::Node => {
            build_inferred_effect(ActionKind::Edit)
        }
        _ => WriteEffect::new(build_unclear_changes()),
    }
}

fn infer_workload_effect(write: &ObjectWrite, current_revision: Option<&str>, context: &WriteContext) -> WriteEffect {
    let running_replicas = write.response_state.as_ref().and_then(|response_state| response_state.running_replicas);
    let build_scale_change = |replica_count: Option<u32>| {
        ObjectChange::new_scale(running_replicas.filter(|_| running_replicas != replica_count), replica_count)
    };
    let requested_changes = match &write.request_body {
        RequestBody::Replicas(replica_count) => Some(vec![build_scale_change(Some(*replica_count))]),
        RequestBody::Patch(patch) if is_rollout_undo(write, patch.replaces_template()) => {
            Some(vec![ObjectChange::new_rollback(None, None)])
        }
        RequestBody::Patch(patch) if patch.is_field_level() => Some(patch.infer_changes()),
        _ => None,
    };
    // A replica count that differs from `running_replicas` is a change even if no controller reacts.
    let replica_count_differs = matches!(write.request_body, RequestBody::Replicas(replica_count) if running_replicas.is_some_and(|running_replicas| running_replicas != replica_count));
    if context.is_ignored_by_controller(write) && !replica_count_differs {
        return WriteEffect::new_inferred(Vec::new());
    }
    let template_changes =
        if write.subresource == Subresource::Scale { None } else { context.infer_template_changes(current_revision) };
    let is_classified = template_changes
        .as_ref()
        .is_some_and(|changes| changes.iter().all(|change| change.kind != ActionKind::Unclear));
    if let Some(mut requested_changes) = requested_changes {
        for change in requested_changes.iter_mut().filter(|change| change.kind == ActionKind::Scale) {
            *change = build_scale_change(change.arguments.replicas);
        }
        // A patch may set fields to their existing values, so prefer the template changes that the revisions show.
        let is_resize_only = template_changes.is_none()
            && context.iter_revision_writes().next().is_some()
            && requested_changes.iter().any(|change| change.kind == ActionKind::Scale);
        if is_classified || is_resize_only {
            requested_changes.retain(|change| !is_template_change(change));
            requested_changes.extend(template_changes.into_iter().flatten());
        }
        return WriteEffect::new(requested_changes);
    }

    let replica_count = match &write.request_body {
        RequestBody::FullObject(manifest) => manifest.replicas,
        _ => write.response_state.as_ref().and_then(|response_state| response_state.snapshot.as_ref()?.replicas),
    };
    let has_no_bodies = matches!(write.request_body, RequestBody::Unknown) && write.response_state.is_none();
    WriteEffect::new_inferred(match (template_changes, write.tool) {
        _ if write.subresource == Subresource::Scale => return WriteEffect::new(vec![build_scale_change(None)]),
        // Old kubectl versions never send a field manager, so its absence alone does not imply `rollout undo`.
        (Some(_), ClientTool::KubectlWithoutFieldManager)
            if has_no_bodies && !is_classified && context.find_created_revision().is_none() =>
        {
            vec![ObjectChange::new_rollback(None, None)]
        }
        (Some(_), ClientTool::KubectlRollout) if !is_classified => vec![ObjectChange::new(ActionKind::RolloutRestart)],
        (Some(mut changes), _) => {
            // If the write also scaled, the controller resizes the old ReplicaSet before it creates the new one.
            let is_created_after_update = context.find_created_revision().is_some()
                && context.iter_revision_writes().next().is_some_and(|first_write| !first_write.is_creation);
            let was_resized = is_created_after_update
                && replica_count
                    .zip(running_replicas)
                    .is_some_and(|(replica_count, running_replicas)| replica_count != running_replicas);
            changes.splice(0..0, (was_resized && is_classified).then(|| build_scale_change(replica_count)));
            changes
        }
        (None, ClientTool::KubectlRollout) if context.has_controller_reaction() => {
            vec![ObjectChange::new_edit("spec.paused")]
        }
        (None, _) if context.iter_revision_writes().next().is_some() && context.key.kind == Kind::Deployment => {
            // The controller also writes to the ReplicaSet to copy the Deployment's annotations, which is not a scale.
            if replica_count.is_some() && replica_count == running_replicas {
                build_unclear_changes()
            } else {
                vec![build_scale_change(replica_count)]
            }
        }
        (None, _) if context.key.kind == Kind::StatefulSet && context.has_controller_reaction() => {
            if replica_count.is_some() && running_replicas.is_some() && replica_count != running_replicas {
                vec![build_scale_change(replica_count)]
            } else {
                build_unclear_changes()
            }
        }
        _ => build_unclear_changes(),
    })
}

fn is_template_change(change: &ObjectChange) -> bool {
    match change.kind {
        ActionKind::Edit => change.arguments.fields.iter().all(|field| field.starts_with("spec.template")),
        kind => kind != ActionKind::Scale,
    }
}
