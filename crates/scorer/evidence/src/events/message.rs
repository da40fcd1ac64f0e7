//! Classifies an event by its reason and message.

use understudy_core::Time;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::pod_name::{infer_deployment_name, infer_workload_name, parse_ordinal};

use super::event::KubernetesEvent;
use super::occurrence::OccurrenceKind;
use crate::key::ObjectKey;

/// Returns the occurrences that `event` describes, each with its object's key. `last_time` is the event's last
/// timestamp.
pub fn classify_event(event: &KubernetesEvent, last_time: Time) -> Vec<(ObjectKey, OccurrenceKind)> {
    match event.get_involved_object().0 {
        "Kustomization" => event.get_message().lines().filter_map(parse_flux_line).collect(),
        kind if Kind::from_name(kind) == Some(Kind::Application) => classify_argo_cd_event(event).into_iter().collect(),
        _ => classify_workload_event(event, last_time).into_iter().collect(),
    }
}

fn classify_workload_event(event: &KubernetesEvent, last_time: Time) -> Option<(ObjectKey, OccurrenceKind)> {
    let ((kind, name), reason, message) = (event.get_involved_object(), event.get_reason(), event.get_message());
    let kind = Kind::from_name(kind)?;
    let build_key = |kind, name: &str| ObjectKey::new(event.get_namespace(), kind, name);
    let pod = |occurrence_kind| Some((build_key(Kind::Pod, infer_workload_name(name)), occurrence_kind));
    let build_node_occurrence = |occurrence_kind| Some((ObjectKey::new("", Kind::Node, name), occurrence_kind));
    match (kind, reason) {
        (_, "ScalingReplicaSet") => Some((
            kind.is_workload().then(|| build_key(kind, name))?,
            parse_resize_message(message).unwrap_or(OccurrenceKind::UnparsedResize),
        )),
        (_, "SuccessfulCreate" | "SuccessfulDelete") => {
            // The message is `Created pod: NAME` or, for a StatefulSet, `create Pod NAME in StatefulSet ...`.
            let mut words = message.split(' ').skip(1);
            words.next().filter(|word| word.eq_ignore_ascii_case("pod") || *word == "pod:")?;
            let occurrence_kind =
                if reason == "SuccessfulCreate" { OccurrenceKind::PodCreated } else { OccurrenceKind::PodDeleted };
            let owner_key = match kind {
                Kind::ReplicaSet => build_key(Kind::Pod, infer_deployment_name(name)?),
                _ => kind.is_workload().then(|| build_key(kind, name))?,
            };
            // The names of a ReplicaSet's new pods are not needed. Omitting them deduplicates creations within one
            // second.
            let needs_pod_name = kind != Kind::ReplicaSet || reason == "SuccessfulDelete";
            Some((owner_key, occurrence_kind(words.next().map(|pod| if needs_pod_name { pod } else { "" })?.into())))
        }
        // `Scheduled` is useful only for StatefulSet pods, whose names are reused.
        (Kind::Pod, "Scheduled") if parse_ordinal(name).is_some() => pod(OccurrenceKind::PodScheduled(name.into())),
        (Kind::Pod, "Killing") if message.starts_with("Stopping container") => {
            pod(OccurrenceKind::PodStopped { pod: name.into(), node: event.get_host().into() })
        }
        (Kind::Pod, "TaintManagerEviction") if message.starts_with("Cancelling") => None,
        (
            Kind::Pod,
            "TaintManagerEviction" | "Evicted" | "Preempted" | "EvictedByVPA" | "Descheduled" | "ScaleDown",
        ) => pod(OccurrenceKind::PodEvicted(name.into())),
        (Kind::Node, "NodeNotSchedulable") => build_node_occurrence(OccurrenceKind::Cordoned(true)),
        (Kind::Node, "NodeSchedulable") => build_node_occurrence(OccurrenceKind::Cordoned(false)),
        (Kind::Node, "ScaleDown" | "DisruptionTerminating" | "Starting") => {
            build_node_occurrence(OccurrenceKind::NodeDisrupted)
        }
        (Kind::HorizontalPodAutoscaler, "SuccessfulRescale") => {
            let replica_count =
                message.strip_prefix("New size: ").and_then(|remaining| remaining.split(';').next()?.parse().ok());
            let replica_count = replica_count.filter(|_| !event.is_combined());
            Some((
                build_key(Kind::HorizontalPodAutoscaler, name),
                OccurrenceKind::Autoscaled { replica_count, until: last_time },
            ))
        }
        (Kind::HorizontalPodAutoscaler, _) => {
            Some((build_key(Kind::HorizontalPodAutoscaler, name), OccurrenceKind::Exists))
        }
        // The message is `Scaled apps/v1.Deployment NAMESPACE/NAME from 0 to 1` or `Deactivated ...`.
        (Kind::ScaledObject, "KEDAScaleTargetActivated" | "KEDAScaleTargetDeactivated") => {
            let (_, workload) = message.split(' ').nth(2)?.split_once('/')?;
            Some((
                build_key(Kind::ScaledObject, workload),
                OccurrenceKind::Autoscaled { replica_count: None, until: last_time },
            ))
        }
        _ => None,
    }
}

fn classify_argo_cd_event(event: &KubernetesEvent) -> Option<(ObjectKey, OccurrenceKind)> {
    let (reason, message, namespace) =
        (event.get_reason(), event.get_message(), event.get_annotation("dest-namespace"));
    if reason == "ResourceActionRan" {
        let (user, resource) = message.split_once(" ran action restart on resource ")?;
        let mut parts = resource.trim_matches('\'').rsplit('/');
        let (name, kind) = (parts.next()?, Kind::from_name(parts.next()?).filter(|kind| kind.is_workload())?);
        return Some((ObjectKey::new(&namespace, kind, name), OccurrenceKind::RestartedBy(user.into())));
    }
    let (initiator, operation) = message.split_once(" initiated ").or_else(|| message.split_once("Initiated "))?;
    let revision = operation.rsplit(' ').next()?.into();
    let occurrence_kind = OccurrenceKind::Synced {
        initiator: initiator.into(),
        revision,
        is_rollback: operation.starts_with("rollback"),
    };
    (reason == "OperationStarted")
        .then(|| (ObjectKey::new(&namespace, Kind::Application, event.get_involved_object().1), occurrence_kind))
}

/// Parses `Scaled up replica set NAME to 3`, with an optional `from 2` before or after `to 3`. Also accepts the Argo
/// Rollouts form, `ReplicaSet NAME (...)`.
fn parse_resize_message(message: &str) -> Option<OccurrenceKind> {
    let remaining = message.strip_prefix("Scaled ")?;
    let (direction, remaining) =
        remaining.split_once(" replica set ").or_else(|| remaining.split_once(" ReplicaSet "))?;
    let (name, remaining) = remaining.split_once(' ')?;
    let parse_count_after = |word| remaining.split(' ').skip_while(|token| *token != word).nth(1)?.parse().ok();
    Some(OccurrenceKind::Resized {
        replica_set: name.into(),
        from_replicas: parse_count_after("from"),
        to_replicas: parse_count_after("to")?,
        is_scale_up: direction == "up",
    })
}

/// Parses a line of a Flux event message: `Deployment/NAMESPACE/NAME configured`.
fn parse_flux_line(line: &str) -> Option<(ObjectKey, OccurrenceKind)> {
    let mut parts = line.strip_suffix(" configured")?.split('/');
    let kind = Kind::from_name(parts.next()?)
        .filter(|&kind| kind.is_workload() || kind.is_config() || kind == Kind::HorizontalPodAutoscaler)?;
    Some((ObjectKey::new(parts.next()?, kind, parts.next()?), OccurrenceKind::FluxConfigured))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_resize_message_accepts_all_known_formats() {
        for (message, from_replicas) in [
            ("Scaled down replica set web-5bfc7 to 2", None),
            ("Scaled down replica set web-5bfc7 to 2 from 3", Some(3)),
            ("Scaled down replica set web-5bfc7 from 3 to 2", Some(3)),
            ("Scaled down ReplicaSet web-5bfc7 (revision 7) from 3 to 2", Some(3)),
        ] {
            assert_eq!(
                parse_resize_message(message),
                Some(OccurrenceKind::Resized {
                    replica_set: "web-5bfc7".into(),
                    from_replicas,
                    to_replicas: 2,
                    is_scale_up: false
                })
            );
        }
    }
}
