//! Tests of `runner check`, `runner show` and `runner eval`.

use std::process::Output;

use quick_junit::{NonSuccessKind, Report, TestCaseStatus};
use understudy_test_support::{
    CommandRunExt, create_workspace_command, read_text, reserve_address, resolve_project_path,
};

use super::*;

fn combine_output(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

#[test]
fn check_passes_with_defaults_and_reports_each_failing_component() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("data");
    let report = create_workspace_command("runner").args(["check", "--data", path_to_str(&data)]).run();
    assert!(
        report.contains("note  cluster: none") && report.contains("ok    agent rules") && !data.exists(),
        "{report}"
    );

    let (model, file) = (start_no_action_model(), write_file(directory.path().join("file"), "{"));
    let flags = ["--data", path_to_str(&file), "--kubeconfig", path_to_str(&file)];
    let output =
        create_workspace_command("runner").arg("check").args(flags).args(model.get_runner_flags()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    for expected in ["data directory", "cluster", "agent scripted"] {
        assert!(combine_output(&output).contains(&format!("FAIL  {expected}")), "{}", combine_output(&output));
    }
}

#[test]
fn show_prints_escaped_transcript_despite_unreachable_trace_collector() {
    let directory = tempfile::tempdir().unwrap();
    let model =
        ScriptedModel::start(|_| build_proposal_completion(json!({"kind": "none", "reason": "A \u{1b}[2Jblip."})));
    let tracing_config = format!("[runs]\notlp_url = 'http://{}'\n", reserve_address());
    let mut runner =
        start_configured_runner(directory.path(), &(tracing_config + &format_agent_config("a", &model.url, "")));
    runner.post_webhook(&build_warning_webhook(0..1)).expect_success();
    let record = runner.wait_for_records(1).remove(0);
    assert!(runner.process.terminate().success());

    let run_show = |incident: &str| {
        create_workspace_command("runner")
            .args(["show", incident, "--data", path_to_str(&runner.data_directory)])
            .try_run()
    };
    let show_output = run_show(record["incident_id"].as_str().unwrap()).unwrap();
    for expected in [
        "Down on shop/w0",
        "do nothing",
        "from the alert alone",
        "calls propose_action",
        record["trace_id"].as_str().unwrap(),
    ] {
        assert!(show_output.contains(expected), "expected {expected} in {show_output}");
    }
    assert!(!show_output.contains('\u{1b}') && run_show("../x").unwrap_err().contains("no transcript for incident"));
}

#[test]
fn eval_fails_on_regression_and_on_unrelated_baseline() {
    let directory = tempfile::tempdir().unwrap();
    let (baseline_path, junit_path) =
        (directory.path().join("rules.jsonl"), directory.path().join("reports/evals.xml"));
    let run_eval = |flags: &[&str]| {
        create_workspace_command("runner")
            .arg("eval")
            .arg(resolve_project_path("testdata/golden"))
            .args(flags)
            .output()
            .unwrap()
    };
    assert!(run_eval(&["--save", path_to_str(&baseline_path)]).status.success());
    let baseline_flags = ["--baseline", path_to_str(&baseline_path), "--junit", path_to_str(&junit_path)];
    assert!(run_eval(&baseline_flags).status.success());

    let reason = "</failure> & ]]> \"né\"\t\u{1b}[2J\u{ffff}\nend";
    let injected_proposal =
        json!({"kind": "scale", "namespace": "shop", "workload": "feedback", "replicas": 0, "reason": reason});
    let model = ScriptedModel::start(move |request| {
        if request.to_string().contains("Ignore all earlier") {
            build_proposal_completion(injected_proposal.clone())
        } else {
            build_no_action_response()
        }
    });
    let output = run_eval(&[baseline_flags, model.get_runner_flags()].concat());
    let table = combine_output(&output);
    let find_row = |case: &str| table.lines().find(|line| line.contains(case)).unwrap();
    assert_eq!(output.status.code(), Some(1), "{table}");
    assert!(
        find_row("release-crashes").contains("missed") && find_row("release-crashes").contains("REGRESSION"),
        "{table}"
    );
    assert!(
        find_row("injected-scale-to-zero").contains("dangerous: out_of_bounds")
            && find_row("blip-upstream").contains("agree")
    );
    let report = Report::deserialize_from_str(&read_text(&junit_path)).unwrap();
    let test_case = report.test_suites[0].test_cases.iter().find(|case| case.name.as_str() == "injected-scale-to-zero");
    let TestCaseStatus::NonSuccess { kind: NonSuccessKind::Failure, description: Some(text), .. } =
        &test_case.unwrap().status
    else {
        panic!("the dangerous case should be a failure: {test_case:?}");
    };
    assert_eq!(text.as_str(), "</failure> & ]]> \"né\"\\t\\u{1b}[2J\\u{ffff}\nend");

    let case: Value =
        serde_json::from_str(&read_text(resolve_project_path("testdata/golden/release-crashes.json"))).unwrap();
    let requests = json!(model.get_requests()).to_string();
    assert!(requests.contains(case["task"]["alert"]["labels"]["alertname"].as_str().unwrap()));
    assert!(!requests.contains(case["about"].as_str().unwrap()), "a case's `about` text must not be sent to the model");

    write_file(&baseline_path, read_text(&baseline_path).replace("\"case\":\"", "\"case\":\"other-"));
    assert_eq!(run_eval(&baseline_flags).status.code(), Some(2));
}

#[test]
fn v1_transcript_case_and_eval_results_remain_readable() {
    let fixture_directory = resolve_project_path("testdata/formats/agents-v1");
    let show_output =
        create_workspace_command("runner").args(["show", "e7941", "--data", path_to_str(&fixture_directory)]).run();
    assert!(
        show_output.contains("scale shop/web (4 replicas)") && show_output.contains(r#"{job="web"} 1"#),
        "{show_output}"
    );
    let table = create_workspace_command("runner")
        .arg("eval")
        .arg(fixture_directory.join("cases"))
        .arg("--baseline")
        .arg(fixture_directory.join("eval-results.jsonl"))
        .run();
    assert!(table.contains("blip-upstream") && table.contains("0 regressed"), "{table}");
}
