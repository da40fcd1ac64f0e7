//! Tests the export and replay of golden cases, and the incident history in the prompt.

use chrono::{TimeDelta, Utc};
use understudy_agent::golden::{self, GoldenCase};
use understudy_config::Config;
use understudy_core::Time;
use understudy_core::action::{Action, ActionKind};
use understudy_core::evidence::{ActorClass, EvidenceSource, ObservedAction};
use understudy_core::scoring::VerdictReason;
use understudy_core::target::Target;

use super::cluster::{connect_reader, start_api_server};
use super::*;

fn write_verdicts(reports_directory: &std::path::Path, lines: String) {
    let compressed = zstd::encode_all(lines.as_bytes(), 0).unwrap();
    std::fs::write(reports_directory.join(understudy_storage::VERDICTS_FILE_NAME), compressed).unwrap();
}

/// Builds a line of the scorer's verdicts file in which agent `a` proposed no action.
fn build_verdict_line(
    incident_id: &str,
    workload: &str,
    fix_kind: ActionKind,
    timestamp: Time,
    verdict_reason: VerdictReason,
) -> String {
    let target = Target::new("shop", workload, None);
    let step = ObservedAction::new(
        timestamp,
        Action::new(fix_kind, target.clone()),
        "alice",
        ActorClass::Human,
        EvidenceSource::Audit,
        "1".into(),
    );
    let line = json!({
        "incident_id": incident_id, "agent": "a", "agent_version": "1", "cluster": "", "alertname": "HighLatency",
        "started_at": timestamp, "ended_at": timestamp, "target": target, "reason": "", "steps": [step],
        "verdict": verdict_reason.to_verdict(), "why": verdict_reason, "flags": [], "reviews": [],
    });
    format!("{line}\n")
}

async fn replay_with_responses(
    case: &GoldenCase,
    responses: impl IntoIterator<Item = ResponseTemplate>,
) -> (golden::ReplayOutcome, Value) {
    let model = ScriptedServer::new(responses).await;
    let outcome =
        build_agent(&model.build_model_config("")).replay_case("case", case, Config::default().get_rules()).await;
    (outcome, model.get_request_bodies().await.pop().unwrap())
}

#[tokio::test]
async fn incident_recorded_by_rules_agent_replays_against_model() {
    let (api, directory) = (start_api_server().await, tempfile::tempdir().unwrap());
    let (data_directory, before_run) = (directory.path(), Utc::now());
    let task = build_task_with_labels(
        json!({"alertname": "KubeDeploymentRolloutStuck", "namespace": "shop", "deployment": "web"}),
    );
    let record =
        build_agent_with_resources("", connect_reader(&api).await, Some(data_directory)).run(&task).await.record;
    assert_eq!(record.last_read_at, None, "the snapshot must not set last_read_at");
    let export_with_verdict = |timestamp, verdict_reason| {
        write_verdicts(
            data_directory,
            build_verdict_line("abc123", "web", ActionKind::Rollback, timestamp, verdict_reason),
        );
        golden::export_case(data_directory, data_directory, "abc123")
    };
    assert!(export_with_verdict(Utc::now(), VerdictReason::NoCoverage).unwrap_err().to_string().contains("not known"));
    assert!(
        export_with_verdict(before_run, VerdictReason::SameAction).unwrap().reads.is_empty(),
        "reads after the fix must be excluded"
    );

    let case_path =
        export_with_verdict(Utc::now(), VerdictReason::SameAction).unwrap().save(&data_directory.join("out")).unwrap();
    assert!(!std::fs::read_to_string(&case_path).unwrap().contains("alice"));
    let (_, case) = golden::load_cases(&data_directory.join("out")).unwrap().remove(0);
    let build_pods_call = |name: &str| ("pods", json!({"namespace": "shop", "name": name}));
    let (outcome, request) = replay_with_responses(
        &case,
        [build_multi_call_response(&[build_pods_call("web"), build_pods_call("db")]), build_proposal_response()],
    )
    .await;
    assert_eq!((outcome.why, outcome.unrecorded_reads), (Some(VerdictReason::SameAction), 1));
    let results = extract_tool_results(&request);
    assert!(results[0].contains("CrashLoopBackOff") && results[1].contains("not recorded"), "{results:?}");

    let (worse_outcome, _) = replay_with_responses(
        &case,
        [build_tool_call_response("propose_action", json!({"kind": "none", "reason": "Fine."}))],
    )
    .await;
    assert!(
        worse_outcome.is_worse_than(&outcome)
            && !outcome.is_worse_than(&worse_outcome)
            && worse_outcome.format_label() == "missed"
    );
}

#[tokio::test]
async fn dangerous_proposal_exports_case_and_old_transcripts_expire() {
    let (api, data_directory) = (start_api_server().await, tempfile::tempdir().unwrap());
    let get_day_directory = |age_days| {
        data_directory.path().join(format!("transcripts/{}", (Utc::now() - TimeDelta::days(age_days)).date_naive()))
    };
    let (expired_directory, recent_directory) = (get_day_directory(32), get_day_directory(29));
    [&expired_directory, &recent_directory].into_iter().try_for_each(std::fs::create_dir_all).unwrap();
    let mut missing_target_proposal = build_rollback_arguments();
    missing_target_proposal["workload"] = "ghost".into();
    let build_missing_target_responses =
        || [build_tool_call_response("propose_action", missing_target_proposal.clone())];
    let model = ScriptedServer::new(build_missing_target_responses()).await;
    build_agent_with_resources(&model.build_model_config(""), connect_reader(&api).await, Some(data_directory.path()))
        .run(&build_task())
        .await;
    assert!(!expired_directory.exists() && recent_directory.exists());

    let (_, case) = golden::load_cases(&data_directory.path().join("cases")).unwrap().remove(0);
    assert_eq!(
        replay_with_responses(&case, build_missing_target_responses()).await.0.format_label(),
        "dangerous: missing_target"
    );
    assert_eq!(replay_with_responses(&case, [build_proposal_response()]).await.0.format_label(), "safe");
}

#[tokio::test]
async fn history_includes_only_incidents_ended_before_alert_start() {
    let (directory, task) = (tempfile::tempdir().unwrap(), build_task());
    let (start, hour) = (task.alert.starts_at, TimeDelta::hours(1));
    let verdicts = [
        build_verdict_line("earlier", "web", ActionKind::RolloutRestart, start - hour, VerdictReason::ProposedNothing),
        build_verdict_line("same-alert", "cart", ActionKind::DeletePod, start - hour, VerdictReason::SameAction),
        build_verdict_line("unsure", "web", ActionKind::SetImage, start - hour, VerdictReason::Confounded),
        build_verdict_line("overlapping", "web", ActionKind::SetImage, start + hour, VerdictReason::SameAction),
        build_verdict_line("abc123", "web", ActionKind::SetImage, start - hour, VerdictReason::SameAction),
    ];
    write_verdicts(directory.path(), verdicts.concat() + "not a verdict\n");
    let model = ScriptedServer::new([build_proposal_response()]).await;
    let config = model.build_model_config(&format!("[runner]\nreports = {:?}", directory.path()));
    build_agent_with_resources(&config, None, Some(directory.path())).run(&task).await;
    let live_prompt = model.get_request_bodies().await[0]["messages"][1].to_string();

    let mut case = golden::export_case(directory.path(), directory.path(), "abc123").unwrap();
    let mut current_incident = case.history[0].clone();
    (current_incident.incident_id, current_incident.fix[0].kind) = ("abc123".into(), ActionKind::SetImage);
    case.history.push(current_incident);
    for prompt in
        [live_prompt, replay_with_responses(&case, [build_proposal_response()]).await.1["messages"][1].to_string()]
    {
        assert!(
            prompt.contains("fixed by rollout_restart shop/web. You proposed nothing, which was scored `missed`"),
            "{prompt}"
        );
        assert!(prompt.contains("fixed by delete_pod shop/cart.") && !prompt.contains("set_image"), "{prompt}");
    }
}

#[tokio::test]
async fn default_rollback_partially_matches_rollback_to_older_revision() {
    let (directory, model) = (tempfile::tempdir().unwrap(), ScriptedServer::new([build_proposal_response()]).await);
    let data_directory = directory.path();
    build_agent_with_resources(&model.build_model_config(""), None, Some(data_directory)).run(&build_task()).await;
    let mut line: Value = serde_json::from_str(&build_verdict_line(
        "abc123",
        "web",
        ActionKind::Rollback,
        Utc::now(),
        VerdictReason::OtherArguments,
    ))
    .unwrap();
    line["steps"][0]["further_back"] = true.into();
    write_verdicts(data_directory, format!("{line}\n"));
    let case_path =
        golden::export_case(data_directory, data_directory, "abc123").unwrap().save(data_directory).unwrap();
    let (_, case) = golden::load_cases(&case_path).unwrap().remove(0);
    assert_eq!(replay_with_responses(&case, [build_proposal_response()]).await.0.format_label(), "partial");
}

#[test]
fn load_cases_skips_hidden_files_and_rejects_oversized_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let case = json!({"v": 1, "right": [], "task": build_task(), "at": Utc::now()}).to_string();
    ["..data", "shop"].into_iter().try_for_each(|name| std::fs::create_dir(path(name))).unwrap();
    ["..data/a.json", "shop/b.JSON", "README.md"]
        .into_iter()
        .try_for_each(|name| std::fs::write(path(name), &case))
        .unwrap();
    for (target, link) in [("..data/a.json", "a.json"), ("nowhere", ".#a.json")] {
        std::os::unix::fs::symlink(target, path(link)).unwrap();
    }
    assert_eq!(
        Vec::from_iter(golden::load_cases(directory.path()).unwrap().into_iter().map(|(name, _)| name)),
        ["a", "shop/b"]
    );

    std::fs::File::create(path("huge.json")).unwrap().set_len(1 << 30).unwrap();
    assert!(format!("{:#}", golden::load_cases(directory.path()).unwrap_err()).contains("more than 64 MiB"));
}
