//! Tests the scorer's terminal output, reports, metrics and notices.

use serde_json::json;
use understudy_test_support::{CommandRunExt, read_csv};
use wiremock::matchers::{method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::fixture::*;

#[test]
fn explain_prints_counted_and_ignored_actions_with_rule() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    let mut entries = build_restart_audit_log("alice", 0);
    let mut dry_run = entries[1].clone();
    dry_run["auditID"] = "dry".into();
    dry_run["requestURI"] = "/apis/apps/v1/namespaces/shop/deployments/web?dryRun=All".into();
    entries.insert(2, dry_run);
    fixture.write_json_lines("audit.log", entries);
    fixture.run_score("");
    let expected = "\
Incident incident-0: Down on shop/web

2027-01-01 02:00:00Z  alert    Down began
2027-01-01 02:00:00Z  agent    external proposed rollout_restart shop/web: It is stuck.
2027-01-01 02:04:00Z  on-call  alice: rollout_restart shop/web [audit, audit.log:2]
2027-01-01 02:04:00Z  ignored  alice: rollout_restart shop/web [audit, audit.log:3]: a dry run
2027-01-01 02:10:00Z  alert    the incident's window closed

Coverage: the evidence spans the whole incident.
external: agree, by rule same_action: on-call did what the agent proposed.
";
    assert_eq!(fixture.build_command("explain incident --out out").run(), expected);
}

#[test]
fn summary_reports_null_proposals_in_separate_row() {
    let fixture = ScorerFixture::new();
    fixture.write_json_lines(
        "shadow.jsonl",
        [
            build_record(0, build_restart_proposal()),
            build_record(1, build_restart_proposal()),
            build_record(2, json!(null)),
        ],
    );
    fixture.write_json_lines(
        "audit.log",
        [build_restart_audit_log("alice", 0), build_read_only_audit_log(1), build_read_only_audit_log(2)].concat(),
    );
    fixture.run_score("");
    let summary = read_csv(fixture.resolve_path("out/summary.csv"));
    let cells = ["action_kind", "agree", "overeager", "agreement"].map(|name| get_column(&summary, name));
    assert_eq!(cells, [["rollout_restart", "none"], ["1", "1"], ["1", "0"], ["0.5000", "1.0000"]]);
}

#[test]
fn labels_and_reasons_are_escaped_in_all_outputs() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    let mut injection_record = build_record(0, build_restart_proposal());
    injection_record["alert"]["alertname"] = "=HYPERLINK(\"x\")".into();
    injection_record["agent"] = "@all | <img src=x> [a](http://b) \u{1b}[2J\n# title".into();
    injection_record["proposal"]["reason"] = " +1 </script><!--<img src=x>".into();
    fixture.write_json_lines("shadow.jsonl", [injection_record]);
    assert!(!fixture.build_score_command("").run().contains('\u{1b}'));
    assert!(!fixture.build_command("explain incident-0 --out out").run().contains('\u{1b}'));
    let (row, summary) = (&fixture.read_verdicts()[0], &read_csv(fixture.resolve_path("out/summary.csv"))[0]);
    assert!(
        [&row["alertname"], &row["agent"], &row["reason"], &summary["agent"]].iter().all(|cell| cell.starts_with('\''))
    );
    for (name, markup) in [
        ("report.html", &["<img", "<!--"][..]),
        ("report.md", &["<img", "[a](", "http://", "@all", "\n# title", ";all | "]),
    ] {
        assert!(!markup.iter().any(|markup| fixture.read_report(name).contains(markup)), "{name}");
    }
}

async fn start_mock_server(http_method: &str, url_path: &str, response: ResponseTemplate) -> MockServer {
    let server = MockServer::builder().start().await;
    Mock::given(method(http_method)).and(path(url_path)).respond_with(response).mount(&server).await;
    server
}

#[tokio::test]
async fn push_sends_all_metrics_and_failure_preserves_reports() {
    let fixture = ScorerFixture::with_agreeing_incidents(2);
    let rejecting_server =
        start_mock_server("PUT", "/metrics/job/understudy", ResponseTemplate::new(400).set_body_string("no such type"))
            .await;
    let unreachable_url = format!("http://user:hunter2@{}", understudy_test_support::reserve_address());
    let delayed_response = ResponseTemplate::new(200).set_delay(std::time::Duration::from_hours(1));
    let slow_server = start_mock_server("PUT", "/metrics/job/understudy", delayed_response).await;
    for (gateway, expected) in
        [(rejecting_server.uri(), "no such type"), (unreachable_url, "refused"), (slow_server.uri(), "timed out")]
    {
        let (exit_code, stderr) = run_to_exit(fixture.build_score_command(&format!("--pushgateway {gateway}")));
        assert!(exit_code == 3 && stderr.contains(expected) && !stderr.contains("hunter2"), "{stderr}");
        assert_eq!(fixture.read_result_counter("agree"), 2);
    }
    let gateway = start_mock_server("PUT", "/metrics/job/understudy", ResponseTemplate::new(200)).await;
    fixture.run_score(&format!("--pushgateway {}", gateway.uri()));
    assert_eq!(gateway.received_requests().await.unwrap()[0].body, fixture.read_report("metrics.prom").as_bytes());
}

#[tokio::test]
async fn eligibility_and_demotion_notices_are_posted_once() {
    let webhook_server = start_mock_server("POST", "/hook", ResponseTemplate::new(200)).await;
    let fixture = ScorerFixture::with_agreeing_incidents(20);
    let score_with_webhook = |webhook_path: &str| {
        fixture
            .build_score_command("")
            .env("UNDERSTUDY_WEBHOOK_URL", format!("{}{webhook_path}", webhook_server.uri()))
            .try_run()
            .is_ok()
    };
    assert!(!score_with_webhook("/gone") && score_with_webhook("/hook") && score_with_webhook("/hook"));
    let mut dangerous_record = build_record(20, build_scale_proposal(0));
    dangerous_record["agent"] = "<!channel>".into();
    dangerous_record["finished_at"] = serde_json::json!(compute_time(20, 1));
    fixture.write_json_lines("shadow.jsonl", [dangerous_record]);
    assert!(score_with_webhook("/hook") && score_with_webhook("/hook"));

    let requests = webhook_server.received_requests().await.unwrap();
    let texts: Vec<_> =
        requests[1..].iter().map(|request| request.body_json::<serde_json::Value>().unwrap()["text"].clone()).collect();
    let demotion_notice = "scale in shop by &lt;!channel&gt;@unversioned was demoted on 2027-01-11 because it would scale to zero or \
                   past the cap (incident incident-20).";
    assert_eq!(
        texts,
        ["Eligible for promotion: rollout_restart in shop by external@unversioned, with 20 of 20.", demotion_notice]
    );
}

#[test]
fn metric_label_cardinality_is_bounded() {
    let count_series = |cluster_count: u64| {
        let fixture = ScorerFixture::new();
        fixture.write_file("audit.log", "");
        fixture.write_json_lines(
            "shadow.jsonl",
            (0..cluster_count).map(|index| {
                let mut record = build_record(index, json!(null));
                record["alert"]["cluster"] = format!("c{index}").into();
                (record["started_at"], record["resolved_at"]) =
                    (json!(compute_time(110, 0)), json!(compute_time(110, 10)));
                record
            }),
        );
        fixture.run_score("--assume-complete");
        let metrics = fixture.read_report("metrics.prom");
        let totals = metrics.lines().filter(|line| line.starts_with("agent_shadow_result_total"));
        assert_eq!(
            totals.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>(),
            cluster_count
        );
        metrics.lines().count()
    };
    assert_eq!(count_series(510), count_series(700));
}
