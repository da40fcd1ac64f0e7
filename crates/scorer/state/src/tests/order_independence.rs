//! The property that any order and split of the same exports, with the config and the sheets changed between runs,
//! ends in the rows of one fresh run.

use std::collections::BTreeSet;
use std::fs;

use chrono::TimeDelta;
use fastrand::Rng;
use serde_json::{Value, json};
use understudy_config::Config;
use understudy_core::Time;
use understudy_core::ledger::LedgerSummary;
use understudy_core::scoring::{Review, Ruling};

use super::fixture::*;
use super::generator::*;

const RUN_COUNT: usize = 8;

/// Distributes `lines` over one export per run, by time, by time in another order, or at random. Some lines are in two.
fn split_into_exports(random: &mut Rng, lines: &[(Time, Value)]) -> Vec<Vec<Value>> {
    let (mut exports, mode) = (vec![Vec::new(); RUN_COUNT], random.u8(..4));
    for (time, line) in lines {
        let index = if mode == 0 { random.usize(..RUN_COUNT) } else { compute_run_index(*time) };
        exports[index].push(line.clone());
        exports[random.usize(index..RUN_COUNT)].extend((random.u8(..10) == 0).then(|| line.clone()));
    }
    if mode == 1 {
        random.shuffle(&mut exports);
    }
    exports
}

/// Returns the first run that is later than `time`.
fn compute_run_index(time: Time) -> usize {
    ((time - get_day_start(0)).num_days().max(0) as usize * RUN_COUNT / DAY_COUNT as usize).min(RUN_COUNT - 1)
}

/// Returns the `lines` that a runner appended before the run `run_index`, in time order.
fn select_appended_lines(lines: &[(Time, Value)], run_index: usize) -> Vec<&Value> {
    let mut selected = Vec::from_iter(lines.iter().filter(|(time, _)| compute_run_index(*time) == run_index));
    selected.sort_by_key(|(time, _)| time);
    selected.into_iter().map(|(_, line)| line).collect()
}

fn generate_config(random: &mut Rng) -> Config {
    let settings = [
        format!("actors.automation = ['{BOT_USER}']"),
        format!("actors.gitops = ['{PIPELINE_USER}']"),
        "scoring.audit_gap = '3m'".into(),
        "scoring.assumed_window = '20m'".into(),
        "incidents.give_up_after = '4d'".into(),
        "incidents.cluster_aliases = { old = 'prod' }".into(),
    ];
    toml::from_str(&settings.into_iter().filter(|_| random.bool()).collect::<Vec<_>>().join("\n")).unwrap()
}

/// Returns the lines of a notes sheet about random incidents, identified by id or by workload and date.
fn generate_sheet(random: &mut Rng, history: &RandomHistory) -> Vec<String> {
    let generate_row = |_| {
        let (id, target, start) = choose_item(random, &history.incidents);
        let fix = choose_item(random, &["rolled back", "restarted", "nothing"]);
        if random.bool() { format!("{id},,,{fix}") } else { format!(",{target},{},{fix}", start.date_naive()) }
    };
    ["incident,workload,date,fix".into()].into_iter().chain((0..6).map(generate_row)).collect()
}

fn generate_review(random: &mut Rng, history: &RandomHistory, at: Time) -> Review {
    let (incident_id, ruling) =
        (choose_item(random, &history.incidents).0, choose_item(random, &[Ruling::Exclude, Ruling::TrueAction(None)]));
    Review {
        at,
        cluster: "prod".into(),
        incident_id,
        agent: None,
        reviewer: "bob".into(),
        reason: "checked".into(),
        ruling,
        acted_at: None,
    }
}

/// Lines that every export of a kind has, so that its scope is the whole cluster however it is split.
fn build_scope_lines() -> [Vec<Value>; 2] {
    let time = get_day_start(-9);
    let build_event =
        |namespace| json!({"involvedObject": {"kind": "Pod", "namespace": namespace}, "lastTimestamp": time});
    [vec![build_heartbeat(time)], ["shop", "bank"].map(build_event).into()]
}

#[track_caller]
fn assert_same_report(fixture: &StateFixture, fresh_output: &str, name: &str, context: &str) {
    let [actual, expected] = ["incremental", fresh_output].map(|output| fixture.read_report(output, name));
    let difference = actual.lines().zip(expected.lines()).find(|(actual, expected)| actual != expected);
    assert!(actual == expected, "{name} differs for {context}: {difference:#?}");
}

/// Scores one random history incrementally, and compares the state with a fresh one after every run.
fn assert_order_independence(seed: u64) -> Vec<String> {
    let (mut random, fixture) = (Rng::with_seed(seed), StateFixture::new());
    let history = RandomHistory::generate(&mut random);
    let [audit_exports, event_exports, record_exports] = [&history.audit, &history.events, &history.standalone_records]
        .map(|lines| split_into_exports(&mut random, lines));
    let [audit_scope, event_scope] = build_scope_lines();
    fixture.write_lines("data/watcher/now.json", [json!({"cluster": "prod", "coverage": []})]);
    let mut all_inputs =
        RunInputs { shadow: vec!["data".into()], evidence: vec!["prod=notes.csv".into()], ..RunInputs::default() };
    for run_index in 0..RUN_COUNT {
        let scheduled_time = get_day_start((run_index as i64 + 1) * DAY_COUNT / RUN_COUNT as i64);
        let now = scheduled_time + TimeDelta::minutes(choose_item(&mut random, &[0, 0, 10, 600, -6_000]));
        let [audit, events, records] = ["audit", "events", "records"].map(|kind| format!("{kind}-{run_index}.jsonl"));
        fixture.write_lines(&audit, audit_exports[run_index].iter().chain(&audit_scope));
        fixture.write_lines(&events, event_exports[run_index].iter().chain(&event_scope));
        fixture.write_lines(&records, &record_exports[run_index]);
        fixture.append_lines("data/alerts.jsonl", select_appended_lines(&history.journal, run_index));
        fixture.append_lines("data/shadow.jsonl", select_appended_lines(&history.runner_records, run_index));
        fixture.append_lines(
            &format!("data/watcher/{}.jsonl", scheduled_time.date_naive()),
            select_appended_lines(&history.watch_log, run_index),
        );
        let mut evidence =
            vec![format!("prod={audit}"), format!("{}={events}", choose_item(&mut random, &["prod", "prod", "old"]))];
        all_inputs.evidence.extend(evidence.clone());
        if run_index == 0 || random.u8(..3) == 0 {
            fixture.write_lines("notes.csv", generate_sheet(&mut random, &history));
            evidence.push("prod=notes.csv".into());
        }
        if run_index == 0 || random.u8(..5) == 0 {
            all_inputs.config = generate_config(&mut random);
        }
        fixture.append_lines(
            "incremental/state/reviews.jsonl",
            (random.u8(..3) == 0).then(|| json!(generate_review(&mut random, &history, now))),
        );
        let writes =
            history.gate_writes.iter().filter(|write| compute_run_index(write.at) <= run_index).cloned().collect();
        (all_inputs.ledgers, all_inputs.now) = (vec![LedgerSummary { writes, ..LedgerSummary::default() }], now);
        all_inputs.shadow.push(records.clone());
        fixture
            .score("incremental", &RunInputs { shadow: vec!["data".into(), records], evidence, ..all_inputs.clone() });

        let fresh_output = format!("fresh-{run_index}");
        let reviews = fs::read_to_string(fixture.resolve_path("incremental/state/reviews.jsonl")).unwrap();
        fixture.write_lines(&format!("{fresh_output}/state/reviews.jsonl"), reviews.lines());
        fixture.score(&fresh_output, &all_inputs);
        for name in ["verdicts.jsonl.zst", "verdicts.csv", "summary.csv", "promotion.json"] {
            assert_same_report(&fixture, &fresh_output, name, &format!("seed {seed}, run {run_index}"));
        }
    }

    // One unsplit audit log gives the same rows too, apart from the file names that `verdicts.csv` does not have.
    fixture.write_lines("audit.jsonl", history.audit.iter().map(|(_, line)| line).chain(&audit_scope));
    all_inputs.evidence.retain(|name| !name.contains("audit"));
    all_inputs.evidence.push("prod=audit.jsonl".into());
    fixture
        .write_lines("unsplit/state/reviews.jsonl", fixture.read_report("incremental", "state/reviews.jsonl").lines());
    fixture.score("unsplit", &all_inputs);
    assert_same_report(&fixture, "unsplit", "verdicts.csv", &format!("seed {seed}"));
    fixture.read_reasons("incremental")
}

/// Set `FUZZ_ROUNDS` to change the number of histories.
#[test]
fn any_order_and_split_of_exports_gives_rows_of_fresh_run() {
    let seed_count = std::env::var("FUZZ_ROUNDS").map_or(5, |rounds| rounds.parse().unwrap());
    let reasons: BTreeSet<_> = (0..seed_count).flat_map(assert_order_independence).collect();
    for expected in
        ["same_action", "other_kind", "nobody_acted", "no_coverage", "unclear_action", "confounded", "excluded"]
    {
        assert!(reasons.contains(expected), "the generator should produce `{expected}`: {reasons:?}");
    }
}
