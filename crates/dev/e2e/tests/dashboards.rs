//! Tests the dashboard, the alert rules and the result counter on a real Prometheus that holds the metrics of 45 daily
//! scorer runs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use chrono::TimeDelta;
use regex::Regex;
use serde_json::{Value, json};
use understudy_test_support::{
    CommandRunExt, Prometheus, Runner, Time, create_score_command, create_tool_command, create_workspace_command,
    read_json_lines, read_text, read_verdicts_csv, resolve_project_path, write_file,
};

const DAILY_RUN_COUNT: i64 = 45;
const DAY: TimeDelta = TimeDelta::days(1);
const MINUTE: TimeDelta = TimeDelta::minutes(1);

const AGREEMENT_RATE_QUERY: &str = r#"sum by (action_kind) (rate(agent_shadow_result_total{result="agree"}[30d]))
                      / sum by (action_kind) (rate(agent_shadow_result_total[30d]))"#;

/// Maps each series to its samples, in chronological order.
#[derive(Default)]
struct ScrapedSeries(BTreeMap<String, Vec<(Time, String)>>);

impl ScrapedSeries {
    fn add_scrape(&mut self, time: Time, metrics_text: &str) {
        for (series, value) in
            metrics_text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '))
        {
            self.0.entry(series.into()).or_default().push((time, value.into()));
        }
    }

    /// Backfills the samples into TSDB blocks under `directory` and starts a Prometheus on them.
    fn into_prometheus(self, directory: &Path) -> Prometheus {
        let mut text = String::new();
        for (series, samples) in self.0 {
            samples.iter().for_each(|(time, value)| writeln!(text, "{series} {value} {}", time.timestamp()).unwrap());
        }
        let (samples, blocks_directory) =
            (write_file(directory.join("samples.txt"), text + "# EOF\n"), directory.join("blocks"));
        let mut backfill_command = create_tool_command("promtool");
        backfill_command.args(["tsdb", "create-blocks-from", "--max-block-duration=2000h", "openmetrics"]);
        backfill_command.arg(samples).arg(&blocks_directory).run();
        Prometheus::start("{}", Some(&blocks_directory))
    }
}

fn parse_timestamp(value: &Value) -> Time {
    value.as_str().unwrap().parse().unwrap()
}

/// Scores each of the last `DAILY_RUN_COUNT` days of the synthetic history with only that day's audit log, and adds the
/// metrics to `scrapes`. Returns the time of the last run.
fn run_daily_scoring(directory: &Path, scrapes: &mut ScrapedSeries) -> Time {
    let (history_directory, data_directory, output_directory) =
        (directory.join("whole"), directory.join("data"), directory.join("out"));
    create_workspace_command("xtask").arg("history").arg(&history_directory).run();
    std::fs::create_dir(&data_directory).unwrap();
    let read_timestamped_lines = |name: &str, key: &str| -> Vec<(Time, String)> {
        read_json_lines(history_directory.join(name))
            .iter()
            .map(|line| (parse_timestamp(&line[key]), format!("{line}\n")))
            .collect()
    };
    let (alerts, shadow) = (
        read_timestamped_lines("data/alerts.jsonl", "received_at"),
        read_timestamped_lines("data/shadow.jsonl", "started_at"),
    );
    let audit = read_timestamped_lines("audit.jsonl", "stageTimestamp");
    let (end, mut exported_until) = (audit.last().unwrap().0, Time::MIN_UTC);
    for now in (0..DAILY_RUN_COUNT).rev().map(|days_ago| end - TimeDelta::days(days_ago)) {
        let join_lines_since = |lines: &[(Time, String)], from: Time| -> String {
            lines
                .iter()
                .filter(|(timestamp, _)| from < *timestamp && *timestamp <= now)
                .map(|(_, line)| line.as_str())
                .collect()
        };
        std::fs::write(data_directory.join("alerts.jsonl"), join_lines_since(&alerts, Time::MIN_UTC)).unwrap();
        std::fs::write(data_directory.join("shadow.jsonl"), join_lines_since(&shadow, Time::MIN_UTC)).unwrap();
        let export_path = write_file(directory.join("audit.jsonl"), join_lines_since(&audit, exported_until));
        create_score_command(&data_directory, &output_directory)
            .arg("--evidence")
            .arg(export_path)
            .args(["--now", &now.to_rfc3339()])
            .run();
        exported_until = now;

        // The metrics are constant between runs, so scrapes at the start and end of the day are sufficient.
        let metrics_text = read_text(output_directory.join("metrics.prom"));
        [now, now + MINUTE, now + DAY - MINUTE]
            .into_iter()
            .for_each(|timestamp| scrapes.add_scrape(timestamp, &metrics_text));
    }
    end
}

/// Adds a real runner's metrics from before and after one incident to `scrapes`.
fn add_runner_scrapes(directory: &Path, end: Time, scrapes: &mut ScrapedSeries) {
    let mut runner = Runner::start(&directory.join("runner"), &[]);
    scrapes.add_scrape(end - MINUTE, &runner.send_get("/metrics").expect_success());
    let labels = json!({"alertname": "KubePodCrashLooping", "namespace": "shop", "deployment": "web"});
    runner
        .post_webhook(
            &json!({"alerts": [{"status": "firing", "labels": labels, "startsAt": chrono::Utc::now()}]}).to_string(),
        )
        .expect_success();
    runner.wait_for_records(1);
    scrapes.add_scrape(end, &runner.send_get("/metrics").expect_success());
}

/// Computes the agreement rate of each action kind from `verdicts.csv`, over the scored incidents that were counted in
/// the 30 days up to `end`.
fn compute_expected_rates(output_directory: &Path, end: Time) -> BTreeMap<String, f64> {
    let mut tallies: BTreeMap<String, (f64, f64)> = BTreeMap::new();
    for row in
        read_verdicts_csv(output_directory).iter().filter(|row| !matches!(&*row["verdict"], "pending" | "unscored"))
    {
        let counted_at = row["ended_at"].parse::<Time>().unwrap() + DAY;
        if end - DAY * 30 < counted_at && counted_at <= end {
            let kind = [&*row["proposed_kind"], &row["human_kind"], "none"].into_iter().find(|kind| !kind.is_empty());
            let (agreed_count, total_count) = tallies.entry(kind.unwrap().into()).or_default();
            (*agreed_count, *total_count) = (*agreed_count + f64::from(row["verdict"] == "agree"), *total_count + 1.0);
        }
    }
    tallies.into_iter().map(|(kind, (agreed_count, total_count))| (kind, agreed_count / total_count)).collect()
}

/// Yields the time of each daily run, starting with the latest, `now`.
fn iter_daily_run_times(now: Time) -> impl Iterator<Item = Time> {
    (0..DAILY_RUN_COUNT).map(move |days_ago| now - TimeDelta::days(days_ago))
}

fn read_chart_file(name: &str) -> String {
    read_text(resolve_project_path("deploy/helm/understudy/files").join(name))
}

fn assert_agreement_rates(prometheus: &Prometheus, now: Time, expected: &BTreeMap<String, f64>) {
    let samples =
        prometheus.query_samples(AGREEMENT_RATE_QUERY, now).into_iter().filter(|sample| !sample.value.is_nan());
    let rates: BTreeMap<_, _> = samples.map(|sample| (sample.labels["action_kind"].clone(), sample.value)).collect();
    println!("queried {rates:.4?}\ntrue    {expected:.4?}");
    assert!(expected.values().filter(|&&rate| 0.0 < rate && rate < 1.0).count() >= 3);
    assert!(rates.keys().eq(expected.keys()));
    assert!(rates.values().zip(expected.values()).all(|(actual, expected)| (actual - expected).abs() < 1e-4));
}

fn assert_dashboard_panels_have_data(prometheus: &Prometheus, now: Time) {
    let dashboard: Value = serde_json::from_str(&read_chart_file("dashboard.json")).unwrap();
    let mut values = BTreeMap::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap().replace("$agent", ".*").replace("$cluster", ".*");
            let latest_sample = iter_daily_run_times(now)
                .flat_map(|time| prometheus.query_samples(&query, time))
                .find(|sample| sample.value.is_finite());
            values.insert(
                panel["title"].as_str().unwrap(),
                latest_sample.unwrap_or_else(|| panic!("no data for {query}")).value,
            );
        }
    }
    assert!(values["Eligible classes"] >= 1.0 && values["Demoted in the last 30 days"] >= 1.0, "{values:?}");
}

/// Checks that the rules match the series that the binaries export. The promtool tests cannot, because they define
/// their own input series.
fn assert_alert_rules_match_series(prometheus: &Prometheus, now: Time) {
    let selector_pattern = Regex::new(r"(agent_shadow|understudy)_\w+(\{[^}]*\})?").unwrap();
    for selector in selector_pattern.find_iter(&read_chart_file("rules.yaml")) {
        assert!(!prometheus.query_samples(selector.as_str(), now).is_empty(), "no series for {}", selector.as_str());
    }
    let rules: Value = serde_saphyr::from_str(&read_chart_file("rules.yaml")).unwrap();
    let is_firing = |name: &str, time: Time| {
        let rule = rules["groups"][0]["rules"].as_array().unwrap().iter().find(|rule| rule["alert"] == name).unwrap();
        !prometheus.query_samples(rule["expr"].as_str().unwrap(), time).is_empty()
    };
    assert_eq!(iter_daily_run_times(now).filter(|&time| is_firing("UnderstudyClassDemoted", time)).count(), 3);
    assert!(
        !iter_daily_run_times(now)
            .any(|time| is_firing("UnderstudyScorerStale", time) || is_firing("UnderstudyCoverageLost", time))
    );
    assert!(is_firing("UnderstudyScorerStale", now + DAY * 2));
}

#[test]
#[ignore = "run by cargo xtask lab dashboards"]
fn queries_return_data_and_rate_matches_verdicts_after_45_daily_runs() {
    let (directory, mut scrapes) = (tempfile::tempdir().unwrap(), ScrapedSeries::default());
    let end = run_daily_scoring(directory.path(), &mut scrapes);
    add_runner_scrapes(directory.path(), end, &mut scrapes);
    let (prometheus, now) = (scrapes.into_prometheus(directory.path()), end + MINUTE / 2);

    assert_agreement_rates(&prometheus, now, &compute_expected_rates(&directory.path().join("out"), end));
    assert_dashboard_panels_have_data(&prometheus, now);
    assert_alert_rules_match_series(&prometheus, now);
}

#[test]
#[ignore = "run by cargo xtask lab dashboards"]
fn alert_rules_pass_promtool_tests() {
    create_tool_command("promtool")
        .args(["test", "rules"])
        .arg(resolve_project_path("testdata/rules/rules.test.yaml"))
        .run();
}
