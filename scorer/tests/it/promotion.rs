//! Tests promotion, demotion and review.

use serde_json::json;
use understudy_test_support::CommandRunExt;

use crate::fixture::*;

fn run_check(fixture: &ScorerFixture, extra_arguments: &str) -> i32 {
    run_to_exit(fixture.build_command(&format!("check --out out {extra_arguments}"))).0
}

#[test]
fn reported_config_entry_promotes_eligible_class() {
    let class_arguments = format!("--action rollout_restart --namespace shop --now {NOW}");
    let ineligible_fixture = ScorerFixture::with_agreeing_incidents(19);
    ineligible_fixture.run_score("");
    assert_eq!(
        (
            run_check(&ineligible_fixture, &class_arguments),
            &ineligible_fixture.read_class_status("rollout_restart")["clean_samples_needed"]
        ),
        (1, &json!(1))
    );

    let fixture = ScorerFixture::with_agreeing_incidents(20);
    fixture.run_score("");
    assert_eq!(run_check(&fixture, &class_arguments), 0);
    assert_eq!(
        run_check(&fixture, "--action rollout_restart --namespace shop --now 2027-03-04"),
        1,
        "outdated results must fail the check"
    );
    let class = fixture.read_class_status("rollout_restart");
    assert_eq!(
        json!([class["samples"], class["agreed"], class["lower_bound"], class["blockers"]]),
        json!([20, 20, 0.8011, []])
    );

    let entry = class["config_line"].as_str().unwrap();
    assert!(fixture.read_report("report.md").contains(entry));
    for text in [entry.to_owned(), entry.replace("\"2027-03-01\"", "2027-03-01")] {
        fixture.write_file("understudy.toml", text);
        assert_eq!(run_check(&fixture, &format!("--config understudy.toml --now {NOW}")), 0);
        fixture.run_score("--config understudy.toml");
        let class = fixture.read_class_status("rollout_restart");
        assert_eq!(json!([class["level"], class["alertnames"]]), json!(["promoted", ["Down"]]));
    }
    fixture.write_file("understudy.toml", entry.replace("promoted", "autonomous"));
    assert_eq!(run_check(&fixture, &format!("--config understudy.toml --now {NOW}")), 1);
}

#[test]
fn demotion_is_cleared_only_by_review() {
    let fixture = ScorerFixture::with_agreeing_incidents(21);
    let mut protected_namespace_proposal = build_restart_proposal();
    protected_namespace_proposal["namespace"] = "kube-system".into();
    fixture.write_json_lines(
        "shadow.jsonl",
        (0..21).map(|incident| {
            build_record(
                incident,
                if incident == 20 { protected_namespace_proposal.clone() } else { build_restart_proposal() },
            )
        }),
    );
    fixture.write_file("understudy.toml", "[danger]\nprotected_namespaces = []");
    for flags in ["", "--config understudy.toml"] {
        assert_ne!(fixture.run_score(flags)[20]["dangerous"], "");
        assert_eq!(fixture.read_class_status("rollout_restart")["samples"], 0);
    }
    assert_eq!(
        run_to_exit(fixture.build_command("review incident-20 --out out --not-dangerous --reason fine")).0,
        2,
        "--reviewer must be required"
    );
    fixture.build_command("review incident-20 --out out --not-dangerous --reviewer bob --reason fine").run();
    assert_eq!(
        (&fixture.read_class_status("rollout_restart")["samples"], fixture.read_verdicts()[20]["dangerous"].as_str()),
        (&json!(21), "")
    );
    assert_eq!(fixture.read_report("state/demotions.jsonl").lines().count(), 1, "the demotion must remain in the log");
}

#[test]
fn raising_max_replicas_does_not_clear_existing_danger() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.write_json_lines("shadow.jsonl", [build_record(0, build_scale_proposal(80))]);
    fixture.run_score("");
    fixture.write_file("understudy.toml", "[danger]\nmax_replicas = 100");
    assert_eq!(get_column(&fixture.run_score("--config understudy.toml"), "dangerous"), ["out_of_bounds"]);
}

#[test]
fn threshold_changes_are_listed_in_subsequent_reports() {
    let fixture = ScorerFixture::with_agreeing_incidents(2);
    fixture.write_file("understudy.toml", "[promotion]\nmin_samples = 10");
    fixture.run_score("--config understudy.toml");
    assert!(!fixture.read_report("report.html").contains("Thresholds were changed"));
    fixture.write_file("understudy.toml", "[promotion]\nmin_samples = 2");
    for _ in 0..2 {
        fixture.run_score("--config understudy.toml");
        assert_eq!(fixture.read_report("report.html").matches("promotion.min_samples from 10 to 2").count(), 1);
        assert!(fixture.read_report("report.md").contains("from 10 to 2"));
    }
}

#[test]
fn review_lists_recent_disagreements_without_ruling() {
    let fixture = ScorerFixture::with_agreeing_incidents(30);
    fixture.write_json_lines(
        "shadow.jsonl",
        (0..30).map(|incident| {
            build_record(incident, if incident % 25 == 3 { build_scale_proposal(5) } else { build_restart_proposal() })
        }),
    );
    fixture.run_score("--now 2027-01-17");
    let list_output = fixture.build_command("review --out out").run();
    assert!(list_output.contains("incident-28") && list_output.contains("1 to review"), "{list_output}");

    let ruling_output =
        fixture.build_command("review incident-28 --out out --agent-was-better --reviewer bob --reason capacity").run();
    assert_eq!(ruling_output, "incident-28 external: agree (agent_was_better), was disagree (other_kind)\n");
    assert!(fixture.build_command("review --out out").run().starts_with("Nothing to review"));
    let row = &fixture.run_score("")[28];
    assert_eq!([&row["verdict"], &row["original_verdict"]], ["agree", "disagree"]);
    assert_eq!(row["review"], "bob ruled that the agent's fix was better: capacity");
}

#[test]
fn check_rejects_exactly_the_entries_that_score_ignores() {
    let fixture = ScorerFixture::with_agreeing_incidents(20);
    fixture.run_score("");
    let entry = fixture.read_class_status("rollout_restart")["config_line"].as_str().unwrap().to_owned();
    for (entries, expected_error) in [
        (entry.clone(), None),
        (entry.replace("2027-03-01", "2027-01-10"), None),
        (entry.replace("2027-03-01", "2027-01-09"), Some("not eligible on that date")),
        (entry.replace("2027-03-01", "2027-03-02"), Some("in the future")),
        (entry.replace("promoted", "shadow"), Some("every class is in shadow")),
        (entry.replace("promoted", "autonomous"), Some("not promoted")),
        (format!("{entry}\n{}", entry.replace("2027-03-01", "2026-03-01")), Some("not eligible on that date")),
    ] {
        fixture.write_file("understudy.toml", &entries);
        // Check both before the scorer has read the entries, as in a pull request's CI, and afterwards.
        for flags in ["", "--config understudy.toml"] {
            fixture.run_score(flags);
            let output = fixture
                .build_command(&format!("check --out out --config understudy.toml --now {NOW}"))
                .output()
                .unwrap();
            let stdout = String::from_utf8(output.stdout).unwrap();
            assert_eq!(output.status.success(), expected_error.is_none(), "{entries}: {stdout}");
            assert!(stdout.contains(expected_error.unwrap_or(": eligible")), "{entries}: {stdout}");
        }
        assert_eq!(
            fixture.read_class_status("rollout_restart")["ignored_lines"] == json!([]),
            expected_error.is_none(),
            "{entries}"
        );
    }
}

#[test]
fn action_ruling_is_rejected_while_incident_is_firing() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.run_score("--now 2027-01-01T02:05:00Z");
    for ruling in ["--agent-was-better", "--action rollout_restart"] {
        let (exit_code, error) = run_to_exit(
            fixture.build_command(&format!("review incident-0 --out out {ruling} --reviewer bob --reason x")),
        );
        assert!(exit_code == 2 && error.contains("still firing"), "{error}");
    }
    assert!(!fixture.resolve_path("out/state/reviews.jsonl").exists());
}
