//! Tests that deriving actions one day at a time, from stored facts, loses nothing.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use regex::{Captures, Regex};
use understudy_config::Config;
use understudy_core::Time;
use understudy_core::evidence::ObservedAction;
use understudy_evidence::{ActionDeriver, Checkpoint, Fact};

use crate::support::*;

/// Moves every timestamp in `text` by `offset`.
fn shift_timestamps(text: &str, offset: TimeDelta) -> String {
    let shift_minute =
        |found: &Captures| (format!("{}:00Z", &found[0]).parse::<Time>().unwrap() + offset).format("%FT%R").to_string();
    Regex::new("2027-01-0[0-9]T[0-9]{2}:[0-9]{2}").unwrap().replace_all(text, shift_minute).into_owned()
}

/// Returns the offset that moves `time`, truncated to minutes, to `hour` o'clock on the next day.
fn compute_offset_to(time: Time, hour: i64) -> TimeDelta {
    TimeDelta::minutes((24 + hour) * 60 - time.timestamp() / 60 % (24 * 60))
}

#[test]
fn actions_do_not_depend_on_position_of_day_boundary() {
    for names in [
        &["cluster/audit.jsonl.gz"][..],
        &["cluster/audit-metadata-level.jsonl.gz"],
        &["cluster/events-core.json.gz", "cluster/replicasets.json.gz"],
    ] {
        let files = Vec::from_iter(names.iter().map(|name| read_testdata(name)));
        let evidence = read_files(&files);
        let middle_time = evidence.findings.actions[evidence.findings.actions.len() * 3 / 4].at;
        // Object states are saved three hours before midnight.
        for hour in [0, -3] {
            let offset = compute_offset_to(middle_time, hour);
            let shifted = read_files(&Vec::from_iter(files.iter().map(|text| shift_timestamps(text, offset))));
            assert_eq!(format_counted_actions(&shifted), format_counted_actions(&evidence), "{names:?}, hour {hour}");
        }
    }
}

#[test]
fn serialized_facts_and_checkpoints_give_same_actions() {
    let config = Config::default();
    for name in ["everyday/audit.jsonl.gz", "everyday/events.json.gz"] {
        // Each third of the recording is moved to its own day.
        let mut facts = read_testdata_facts(name);
        facts.sort_by_key(|fact| fact.time);
        let (mut facts_by_day, fact_count) = (BTreeMap::<_, Vec<Fact>>::new(), facts.len());
        for (index, mut fact) in facts.into_iter().enumerate() {
            fact.time += TimeDelta::days((3 * index / fact_count) as i64);
            facts_by_day.entry(fact.time.date_naive()).or_default().push(fact);
        }
        let days: Vec<_> = facts_by_day.into_values().chain([Vec::new()]).collect();
        let mut deriver = ActionDeriver::new(Checkpoint::default(), &[], &config.actors, &config.scoring);
        let expected: Vec<_> = days.iter().flat_map(|facts| deriver.add_day(facts.clone())).collect();

        let (mut checkpoint_json, mut actual) =
            (serde_json::json!(Checkpoint::default()), Vec::<ObservedAction>::new());
        for pair in days.windows(2) {
            let mut deriver = ActionDeriver::new(
                serde_json::from_value(checkpoint_json).unwrap(),
                &[],
                &config.actors,
                &config.scoring,
            );
            actual.extend(
                pair.iter()
                    .flat_map(|facts| deriver.add_day(serde_json::from_value(serde_json::json!(facts)).unwrap())),
            );
            checkpoint_json = serde_json::json!(deriver.checkpoint());
        }
        assert!(expected.len() > 20, "{name}");
        assert_eq!(actual, expected, "{name}");
    }
}

#[test]
fn earlier_state_is_ignored_after_coverage_gap() {
    let is_apply = |line: &&str| line.contains("loyalty") && !line.contains("kube-system");
    let entries = parse_json_values(&join_lines(get_sample_lines().into_iter().filter(is_apply)));
    let log = join_lines(entries.iter().map(|entry| remove_fields(entry, &["responseObject"])));
    let select_minute = |minute| {
        join_lines(log.lines().filter(|line| line.contains(&format!("ReceivedTimestamp\":\"2027-01-02T13:{minute}"))))
    };
    for (hour, expected) in [("T13:", "scale media/loyalty (7 replicas)"), ("T15:", "unclear media/loyalty")] {
        let evidence = read_files(&[select_minute("05"), select_minute("07").replace("T13:", hour)]);
        assert_eq!(format_counted_actions(&evidence), [expected]);
    }
}
