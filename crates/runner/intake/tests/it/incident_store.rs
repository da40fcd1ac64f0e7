//! Tests of incident grouping, pending runs, usage and cache recovery in `IncidentStore`.

use std::collections::BTreeSet;
use std::fs;

use chrono::TimeDelta;
use tempfile::tempdir;
use understudy_core::Name;
use understudy_core::alert::Alert;
use understudy_core::grouping::build_delivery;
use understudy_core::incident::{AlertDelivery, IncidentRules};
use understudy_core::record::SKIPPED_ERROR_PREFIX;
use understudy_core::record::ShadowRecord;
use understudy_intake::IncidentStore;
use understudy_storage::{DataDirectory, read_valid_lines};

use crate::parse_time;

fn open_store(directory: &DataDirectory, agents: &[&str]) -> IncidentStore {
    IncidentStore::open(directory, IncidentRules::default(), agents.iter().map(|&name| name.into()).collect()).unwrap()
}

fn build_pod_delivery(pod: &str, start_minute: i64, end_minute: Option<i64>) -> AlertDelivery {
    let minute = |minute| parse_time("2027-01-02T00:00:00Z") + TimeDelta::minutes(minute);
    let labels = [("alertname", "Down"), ("namespace", "shop"), ("pod", pod)];
    let labels = labels.map(|(name, value)| (name.into(), value.into())).into();
    let alert =
        Alert { labels, annotations: [].into(), starts_at: minute(start_minute), ends_at: end_minute.map(minute) };
    build_delivery(alert, minute(end_minute.unwrap_or(start_minute)), "", &IncidentRules::default())
}

fn build_record(incident_id: &str, agent: &str, error: Option<String>) -> ShadowRecord {
    let (incident_id, agent, finished_at) =
        (incident_id.into(), agent.into(), Some(parse_time("2027-01-02T12:00:00Z")));
    ShadowRecord { incident_id, agent, tokens: Some(7), error, finished_at, ..ShadowRecord::default() }
}

fn list_pending_runs(store: &IncidentStore) -> BTreeSet<(Name, String)> {
    let incidents = store.list_pending_incidents().unwrap().into_iter();
    incidents
        .flat_map(|incident| {
            incident.agents.into_iter().map(move |agent| (incident.delivery.incident_id.clone(), agent))
        })
        .collect()
}

#[test]
fn crashes_and_cache_loss_preserve_incidents_pending_runs_and_usage() {
    let mut rng = fastrand::Rng::with_seed(4);
    let temp_directory = tempdir().unwrap();
    let [reference_directory, faulty_directory] =
        ["reference", "faulty"].map(|name| DataDirectory::new(temp_directory.path().join(name)));
    let (mut reference_store, mut store) =
        (open_store(&reference_directory, &["a", "b"]), open_store(&faulty_directory, &["a", "b"]));
    let mut expected_runs = BTreeSet::new();
    for step in 0..150 {
        let start = step * 10 - rng.i64(0..200);
        let pod = format!("web{}-{}", rng.u8(..4), rng.u8(..3));
        let delivery = build_pod_delivery(&pod, start, (rng.u8(..8) > 0).then_some(start + 5));
        for opened in reference_store.append_deliveries(vec![delivery.clone()]).unwrap() {
            expected_runs.extend(["a", "b"].map(|agent| (opened.delivery.incident_id.clone(), String::from(agent))));
        }
        store.append_deliveries(vec![delivery]).unwrap();
        if let Some((incident, agent)) = rng.choice(&expected_runs).cloned().filter(|_| rng.u8(..3) == 0) {
            reference_store.append_records(&mut vec![build_record(&incident, &agent, None).into()]).unwrap();
            store.append_records(&mut vec![build_record(&incident, &agent, None).into()]).unwrap();
            expected_runs.remove(&(incident, agent));
        }
        match rng.u8(..20) {
            0..4 => store.save_caches().unwrap(),
            fault @ 4..9 => {
                drop(store);
                match fault {
                    4 => fs::remove_dir_all(faulty_directory.get_cache_path()).unwrap(),
                    5 => fs::read_dir(faulty_directory.get_cache_path())
                        .unwrap()
                        .for_each(|entry| fs::write(entry.unwrap().path(), "corrupt").unwrap()),
                    _ => {}
                }
                store = open_store(&faulty_directory, &["a", "b"]);
                assert_eq!(
                    (&list_pending_runs(&store), store.get_usage("a")),
                    (&expected_runs, reference_store.get_usage("a")),
                    "step {step}"
                );
            }
            _ => {}
        }
    }
    assert!(expected_runs.len() > 3 && reference_store.get_usage("a").runs > 3);
    assert_eq!(
        fs::read_to_string(faulty_directory.get_journal_path()).unwrap(),
        fs::read_to_string(reference_directory.get_journal_path()).unwrap()
    );
}

#[test]
fn new_agent_has_no_pending_runs_for_earlier_incidents() {
    let temp_directory = tempdir().unwrap();
    let directory = DataDirectory::new(temp_directory.path());
    let first_delivery = build_pod_delivery("web-0", 0, None);
    open_store(&directory, &["old"]).append_deliveries(vec![first_delivery.clone()]).unwrap();
    let mut store = open_store(&directory, &["old", "new"]);
    assert!(store.append_deliveries(vec![build_pod_delivery("web-1", 1, None)]).unwrap().is_empty());
    assert_eq!(list_pending_runs(&store), [(first_delivery.incident_id, "old".into())].into());
}

#[test]
fn usage_counts_failed_runs_but_not_skipped_or_rejected_runs() {
    let temp_directory = tempdir().unwrap();
    let mut store = open_store(&DataDirectory::new(temp_directory.path()), &["a"]);
    let errors = [None, Some("timed out".into()), Some(format!("{SKIPPED_ERROR_PREFIX}no budget"))];
    store.append_records(&mut errors.map(|error| build_record("x", "a", error).into()).into()).unwrap();
    let rejected = ShadowRecord { tokens: Some(0), ..build_record("x", "a", Some("401 Unauthorized".into())) };
    store.append_records(&mut vec![rejected.into()]).unwrap();
    assert_eq!((store.get_usage("a").runs, store.get_usage("a").tokens), (2, 14));
}

#[test]
fn cache_ahead_of_restored_journal_is_discarded() {
    let temp_directory = tempdir().unwrap();
    let directory = DataDirectory::new(temp_directory.path());
    let mut store = open_store(&directory, &["a"]);
    store.append_deliveries(vec![build_pod_delivery("web-0", 0, None)]).unwrap();
    store.save_caches().unwrap();
    drop(store);
    fs::remove_file(directory.get_journal_path()).unwrap();
    let mut store = open_store(&directory, &["a"]);
    assert!(list_pending_runs(&store).is_empty());
    assert_eq!(store.append_deliveries(vec![build_pod_delivery("web-0", 0, None)]).unwrap().len(), 1);
    let mut line_count = 0;
    read_valid_lines(&directory.get_journal_path(), 0, |_, _: AlertDelivery| line_count += 1).unwrap();
    assert_eq!(line_count, 1);
}

#[test]
fn has_open_episode_is_true_only_for_unresolved_alerts() {
    let temp_directory = tempdir().unwrap();
    let mut store = open_store(&DataDirectory::new(temp_directory.path()), &["a"]);
    store
        .append_deliveries(vec![build_pod_delivery("web-0", 0, None), build_pod_delivery("web-1", 0, Some(3))])
        .unwrap();
    for (pod, expected) in [("web-0", true), ("web-1", false), ("web-2", false), ("db-0", false)] {
        assert_eq!(store.has_open_episode(&build_pod_delivery(pod, 0, Some(9))).unwrap(), expected, "{pod}");
    }
}

#[test]
fn index_rebuild_merges_episodes_across_save_batches() {
    let temp_directory = tempdir().unwrap();
    let directory = DataDirectory::new(temp_directory.path());
    let pods = ["web-0", "web-1", "web-2"];
    let build_padded_deliveries =
        |pod| std::iter::repeat_n(build_pod_delivery("db-0", 0, None), 8200).chain([build_pod_delivery(pod, 0, None)]);
    open_store(&directory, &["a"])
        .append_deliveries(pods.into_iter().flat_map(build_padded_deliveries).collect())
        .unwrap();
    fs::remove_dir_all(directory.get_cache_path()).unwrap();
    let mut store = open_store(&directory, &["a"]);
    assert_eq!(pods.map(|pod| store.has_open_episode(&build_pod_delivery(pod, 0, Some(9))).unwrap()), [true; 3]);
}

#[test]
fn long_subject_history_groups_identically_from_memory_and_database() {
    let temp_directory = tempdir().unwrap();
    let directory = DataDirectory::new(temp_directory.path());
    let build_history =
        || (0..600).map(|index| build_pod_delivery("web-0", index * 60, Some(index * 60 + 5))).collect::<Vec<_>>();
    let mut store = open_store(&directory, &["a"]);
    assert_eq!(store.append_deliveries(build_history()).unwrap().len(), 600);
    for _ in 0..2 {
        store.save_caches().unwrap();
        assert_eq!(store.append_deliveries(build_history()).unwrap().len(), 0);
        store.save_caches().unwrap();
        drop(store);
        store = open_store(&directory, &["a"]);
    }
}
