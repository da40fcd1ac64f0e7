//! Assigns each alert to an incident.
//!
//! Alerts for ten crashing pods, repeat notifications, duplicates from Alertmanager peers and flapping alerts form one
//! incident, so they cause one agent run and produce one sample. A long-running warning and a new outage on the same
//! workload form two incidents.

mod history;
mod overlap_index;

use chrono::SecondsFormat;
use sha1::{Digest, Sha1};

pub use self::history::SubjectHistory;
use crate::alert::Alert;
use crate::incident::{AlertDelivery, IncidentRules};
use crate::labels::find_target_with_mappings;
use crate::{Name, Time};

/// Builds the delivery for `alert`, with the `incident_id` that it has if it opens a new incident.
/// [`SubjectHistory::find_incident`] determines whether it joins an existing incident instead.
pub fn build_delivery(alert: Alert, received_at: Time, default_cluster: &str, rules: &IncidentRules) -> AlertDelivery {
    let cluster = alert.labels.get(&*rules.cluster_label).filter(|name| !name.is_empty());
    let cluster = rules.resolve_cluster(cluster.map_or(default_cluster, Name::as_str)).into();
    let target = find_target_with_mappings(&alert.labels, &rules.target_labels);
    let mut delivery = AlertDelivery { incident_id: "".into(), received_at, cluster, target, alert };
    let start = delivery.alert.starts_at.to_rfc3339_opts(SecondsFormat::Nanos, true);
    let digest = Sha1::new()
        .chain_update(encode_strings([delivery.alert.get_name(), &start]))
        .chain_update(build_subject_key(&delivery));
    delivery.incident_id = hex::encode(&digest.finalize()[..6]).into();
    delivery
}

/// Returns the grouping key of a delivery: its cluster and target, or its cluster and all labels if it has no target.
/// Only alerts with equal subject keys can share an incident.
///
/// The key omits the workload kind, because a pod name does not identify it and alert intake must not block on a
/// cluster request.
pub fn build_subject_key(AlertDelivery { cluster, target, alert, .. }: &AlertDelivery) -> Vec<u8> {
    match target.as_ref().map(|incident_target| &incident_target.target) {
        Some(target) => encode_strings([cluster, target.namespace.as_deref().unwrap_or_default(), &target.workload]),
        None => {
            let labels = alert.labels.iter().flat_map(|(name, value)| [name.as_str(), value]);
            encode_strings([cluster, "", ""].into_iter().chain(labels))
        }
    }
}

/// Concatenates `strings`, terminating each with 0xff. That byte never occurs in UTF-8, so the encoding is injective.
fn encode_strings<'a>(strings: impl IntoIterator<Item = &'a str>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    for text in strings {
        bytes.extend_from_slice(text.as_bytes());
        bytes.push(0xff);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    fn build_time_at_minute(minutes: i64) -> Time {
        "2027-01-02T00:00:00Z".parse::<Time>().unwrap() + TimeDelta::minutes(minutes)
    }

    /// Builds a delivery that is received at minute `end`, or at minute `start` if the alert is firing.
    fn build_pod_delivery(name: &str, pod_index: u32, start: i64, end: Option<i64>) -> AlertDelivery {
        let labels = [("alertname", name), ("namespace", "shop"), ("pod", &format!("checkout-{pod_index}"))];
        let labels = labels.map(|(name, value)| (name.into(), value.into())).into();
        let alert = Alert {
            labels,
            annotations: [].into(),
            starts_at: build_time_at_minute(start),
            ends_at: end.map(build_time_at_minute),
        };
        build_delivery(alert, build_time_at_minute(end.unwrap_or(start)), "prod", &IncidentRules::default())
    }

    /// Returns the index of each delivery's incident. Incidents are numbered in the order in which they open.
    fn assign_incident_indexes(deliveries: &[AlertDelivery]) -> Vec<usize> {
        let (mut history, mut ids, rules) = (SubjectHistory::default(), Vec::new(), IncidentRules::default());
        let assign_incident = |delivery: &AlertDelivery| {
            let id = history.find_incident(delivery, &rules).unwrap_or(&delivery.incident_id).clone();
            history.add_episode(&id, delivery.into(), &rules);
            ids.extend((!ids.contains(&id)).then(|| id.clone()));
            ids.iter().position(|existing_id| *existing_id == id).unwrap()
        };
        deliveries.iter().map(assign_incident).collect()
    }

    #[test]
    fn incident_ids_match_documented_test_vectors() {
        let mut delivery = build_pod_delivery("KubePodCrashLooping", 0, 130, None);
        assert_eq!(delivery.incident_id, "f8207ca7e8a0");
        delivery.alert.labels = [("alertname".into(), "KubeletDown".into())].into();
        assert_eq!(
            build_delivery(delivery.alert, build_time_at_minute(0), "", &IncidentRules::default()).incident_id,
            "b3f9ed4bce7d"
        );
    }

    #[test]
    fn cluster_label_overrides_default_and_changes_subject_key() {
        let prod_delivery = build_pod_delivery("Down", 0, 0, None);
        let mut staging = prod_delivery.alert.clone();
        staging.labels.insert("cluster".into(), "staging".into());
        let staging = build_delivery(staging, build_time_at_minute(0), "prod", &IncidentRules::default());
        assert_eq!(staging.cluster, "staging");
        assert_ne!(build_subject_key(&prod_delivery), build_subject_key(&staging));
        assert_eq!(build_subject_key(&prod_delivery), build_subject_key(&build_pod_delivery("Slow", 1, 9, None)));
    }

    #[test]
    fn alerts_about_different_subjects_open_separate_incidents() {
        let argo_cd_labels = "namespace=argocd exported_namespace=argocd pod=argocd-application-controller-0 \
                              service=argocd-metrics dest_namespace=shop name";
        for prefix in [argo_cd_labels, "namespace=edge pod=traefik-0 backend", "redis_key"] {
            let deliveries = ["web", "ledger"].map(|subject| {
                let mut alert = build_pod_delivery("Unhealthy", 0, 0, None).alert;
                alert.labels.retain(|name, _| name == "alertname");
                let pairs = format!("{prefix}={subject}");
                let pairs = pairs.split(' ').filter_map(|pair| pair.split_once('='));
                alert.labels.extend(pairs.map(|(name, value)| (name.into(), value.into())));
                build_delivery(alert, build_time_at_minute(0), "prod", &IncidentRules::default())
            });
            assert!(deliveries.iter().all(|delivery| delivery.target.is_none()), "{prefix}");
            assert_ne!(build_subject_key(&deliveries[0]), build_subject_key(&deliveries[1]), "{prefix}");
            assert_ne!(deliveries[0].incident_id, deliveries[1].incident_id, "{prefix}");
        }
    }

    #[test]
    fn cluster_alias_resolves_to_canonical_name() {
        let rules =
            IncidentRules { cluster_aliases: [("eu-1".into(), "prod".into())].into(), ..IncidentRules::default() };
        let mut labelled_alert = build_pod_delivery("Down", 0, 130, None).alert;
        labelled_alert.labels.insert("cluster".into(), "eu-1".into());
        let delivery = build_delivery(labelled_alert, build_time_at_minute(130), "prod", &rules);
        assert_eq!(
            (&*delivery.cluster, delivery.incident_id),
            ("prod", build_pod_delivery("Down", 0, 130, None).incident_id)
        );
    }

    #[test]
    fn same_alertname_joins_incident_within_flap_window() {
        assert_eq!(
            assign_incident_indexes(&[
                build_pod_delivery("Down", 0, 0, None),
                build_pod_delivery("Down", 1, 600, None)
            ]),
            [0, 0]
        );
        assert_eq!(
            assign_incident_indexes(&[
                build_pod_delivery("Down", 0, 0, Some(10)),
                build_pod_delivery("Down", 1, 29, None)
            ]),
            [0, 0]
        );
        assert_eq!(
            assign_incident_indexes(&[
                build_pod_delivery("Down", 0, 0, Some(10)),
                build_pod_delivery("Down", 0, 30, None)
            ]),
            [0, 1]
        );
    }

    #[test]
    fn different_alertname_joins_incident_within_join_window() {
        for (start, expected_index) in [(-6, 1), (-5, 0), (5, 0), (6, 1)] {
            assert_eq!(
                assign_incident_indexes(&[
                    build_pod_delivery("Slow", 0, 0, None),
                    build_pod_delivery("Down", 0, start, None)
                ]),
                [0, expected_index],
                "{start}"
            );
        }
    }

    #[test]
    fn new_alert_opens_incident_while_older_alert_is_firing() {
        let deliveries = [
            build_pod_delivery("Slow", 0, 0, None),
            build_pod_delivery("Down", 0, 1, Some(9)),
            build_pod_delivery("Down", 0, 300, None),
        ];
        assert_eq!(assign_incident_indexes(&deliveries), [0, 0, 1]);
    }

    #[test]
    fn unresolved_incident_times_out_but_still_matches_repeats() {
        let repeat =
            AlertDelivery { received_at: build_time_at_minute(3100), ..build_pod_delivery("Down", 0, 0, None) };
        assert_eq!(
            assign_incident_indexes(&[
                build_pod_delivery("Down", 0, 0, None),
                build_pod_delivery("Down", 0, 3000, None),
                repeat
            ]),
            [0, 1, 0]
        );
    }

    #[test]
    fn resolution_matches_episode_with_different_start_time() {
        assert_eq!(
            assign_incident_indexes(&[
                build_pod_delivery("Down", 0, 100, None),
                build_pod_delivery("Down", 0, 0, Some(110))
            ]),
            [0, 0]
        );
    }

    #[test]
    fn delayed_delivery_of_old_alert_opens_separate_incident() {
        assert_eq!(
            assign_incident_indexes(&[
                build_pod_delivery("Down", 0, 500, None),
                build_pod_delivery("Down", 0, 0, Some(10))
            ]),
            [0, 1]
        );
        assert_eq!(
            assign_incident_indexes(&[
                build_pod_delivery("Down", 0, 500, Some(510)),
                build_pod_delivery("Down", 0, 0, None)
            ]),
            [0, 1]
        );
    }

    #[test]
    fn replaying_deliveries_opens_no_new_incidents() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut generate_delivery = || {
                let start = random.i64(0..400);
                let end = random.bool().then(|| start + random.i64(0..30));
                build_pod_delivery(["Down", "Slow"][random.usize(..2)], random.u32(..3), start, end)
            };
            let history: Vec<_> = (0..15).map(|_| generate_delivery()).collect();
            let incident_indexes = assign_incident_indexes(&[history.clone(), history].concat());
            assert_eq!(incident_indexes[..15].iter().max(), incident_indexes.iter().max());
        }
    }
}
