//! Tests the protocol of each kind of external agent.

use super::*;

fn build_command_agent(script: &str, extra_config: &str) -> Agent {
    build_agent(&format!("[agents.a]\nkind = 'command'\ncommand = ['sh', '-c', '''{script}''']\n{extra_config}"))
}

fn build_event_stream_response(events: &[(&str, Value)]) -> ResponseTemplate {
    let body: String = events.iter().map(|(event, data)| format!("event: {event}\ndata: {data}\n\n")).collect();
    ResponseTemplate::new(200).set_body_raw(body, "text/event-stream")
}

async fn run_external_agent(server: &ScriptedServer, kind: &str) -> ShadowRecord {
    build_agent(&server.build_agent_config(kind, "")).run(&build_task()).await.record
}

#[tokio::test]
async fn http_agent_receives_incident_and_returns_proposal() {
    let mut response = build_rollback_arguments();
    response["tokens"] = 7.into();
    response["reason"] = "It logs password=s3cr3t at start.".into();
    let server = ScriptedServer::new([build_json_response(200, response)]).await;
    let record = run_external_agent(&server, "http").await;
    assert_proposes_rollback(&record);
    assert_eq!((record.tokens, record.get_reason()), (Some(7), "It logs password=[redacted] at start."));
    assert_eq!(record.last_read_at, record.finished_at, "an external agent may read until the run ends");
    let request_body = &server.get_request_bodies().await[0];
    assert_eq!(
        (&request_body["alert"]["labels"]["alertname"], &request_body["target"]["workload"]),
        (&json!("HighLatency"), &json!("web"))
    );
    assert!(request_body["briefing"].is_string() && request_body["schema"].is_object());

    let text_response = json!({"text": format!("So:\n{}", build_rollback_arguments())});
    assert_proposes_rollback(
        &run_external_agent(&ScriptedServer::new([build_json_response(200, text_response)]).await, "http").await,
    );
}

#[tokio::test]
async fn invalid_response_fails_run_without_retry() {
    let secret = json!({"kind": "config_change", "config_map": "c", "data": {"db.password": "s3cr3t"}});
    let mut with_secret = build_rollback_arguments();
    with_secret.as_object_mut().unwrap().extend(secret.as_object().unwrap().clone());
    for (response, expected_error) in [
        (build_json_response(200, json!({})), "`kind` is required"),
        (build_json_response(200, json!(null)), "no proposal"),
        (build_json_response(200, with_secret), "looks like a secret"),
        (build_json_response(500, json!({"detail": "broke"})), "broke"),
    ] {
        let server = ScriptedServer::new([response]).await;
        assert_run_failed(&run_external_agent(&server, "http").await, expected_error);
        assert_eq!(server.get_requests().await.len(), 1);
    }
}

#[tokio::test]
async fn command_agent_receives_incident_and_cleared_environment() {
    let script = r#"grep -q HighLatency && test -z "$(ls -A "$HOME")" &&
        echo "{\"kind\": \"none\", \"reason\": \"$CARGO_PKG_NAME/$CARGO_MANIFEST_DIR\"}""#;
    let record = build_command_agent(script, "pass_env = ['CARGO_PKG_NAME']").run(&build_task()).await.record;
    assert_eq!((record.get_reason(), &record.proposal), ("understudy-agent/", &Some(None)));
}

#[tokio::test]
async fn command_error_timeout_or_oversized_output_fails_run() {
    let echo_proposal = format!("echo '{}' ", build_rollback_arguments());
    assert_run_failed(
        &build_command_agent(&format!("{echo_proposal}; echo no key >&2; exit 3"), "").run(&build_task()).await.record,
        "3: no key",
    );
    assert_run_failed(&build_command_agent("true", "").run(&build_task()).await.record, "no proposal");
    assert_run_failed(&build_command_agent("yes", "").run(&build_task()).await.record, "larger than 8 MiB");
    assert_run_failed(
        &build_command_agent("sleep 60", "limits.timeout = '100ms'").run(&build_task()).await.record,
        "limits.timeout",
    );
    // The background process keeps the pipes open, so the run completes only if the process group is killed.
    assert_proposes_rollback(
        &build_command_agent(&format!("sleep 600 & echo Thinking; {echo_proposal}"), "")
            .run(&build_task())
            .await
            .record,
    );
}

#[tokio::test]
async fn holmes_receives_proposal_tool_and_event_stream_is_parsed() {
    let build_result_event =
        |tool: &str, params: Value| ("tool_calling_result", json!({"tool_name": tool, "result": {"params": params}}));
    let end_event =
        ("ai_answer_end", json!({"analysis": "Done.", "metadata": {"costs": {"total_tokens": 9, "total_cost": 0}}}));
    let events = [
        build_result_event("TodoWrite", json!({})),
        build_result_event("propose_action", build_rollback_arguments()),
        end_event,
    ];
    let server = ScriptedServer::new([build_event_stream_response(&events)]).await;
    let record = run_external_agent(&server, "holmes").await;
    assert_proposes_rollback(&record);
    assert_eq!((record.tokens, record.cost, record.write_attempts.len()), (Some(9), None, 0));
    let request_body = &server.get_request_bodies().await[0];
    assert_eq!(server.get_requests().await[0].url.path(), "/v1/api/chat");
    assert!(request_body["stream"] == true && request_body["frontend_tools"][0]["mode"] == "noop");
    assert!(request_body["frontend_tools"][0]["noop_response"].as_str().unwrap().contains("Nothing was run"));

    assert_run_failed(
        &run_external_agent(&ScriptedServer::new([build_event_stream_response(&events[..2])]).await, "holmes").await,
        "ended before",
    );
    assert_run_failed(
        &run_external_agent(&ScriptedServer::new([build_event_stream_response(&events[2..])]).await, "holmes").await,
        "no proposal",
    );
    assert_run_failed(
        &run_external_agent(
            &ScriptedServer::new([build_event_stream_response(&[("error", json!({"msg": "Rate limit"}))])]).await,
            "holmes",
        )
        .await,
        "Rate limit",
    );
    let pending_approval =
        json!({"pending_approvals": [{"tool_name": "bash", "params": {"command": "kubectl delete pod a"}}]});
    let record = run_external_agent(
        &ScriptedServer::new([build_event_stream_response(&[("approval_required", pending_approval)])]).await,
        "holmes",
    )
    .await;
    assert_run_failed(&record, "approval");
    assert_eq!(record.write_attempts, ["bash"]);
}

#[tokio::test]
async fn a2a_supports_both_protocol_versions_and_never_approves_calls() {
    let result = |result: Value| build_json_response(200, json!({"jsonrpc": "2.0", "id": 1, "result": result}));
    let artifacts =
        json!([{"parts": [{"text": "So:\n``"}, {"text": format!("`json\n{}\n```", build_rollback_arguments())}]}]);
    let build_finished_task = |state: &str| json!({"status": {"state": state}, "artifacts": artifacts});
    let current_server =
        ScriptedServer::new([result(json!({"task": build_finished_task("TASK_STATE_COMPLETED")}))]).await;
    assert_proposes_rollback(&run_external_agent(&current_server, "a2a").await);
    assert_eq!(current_server.get_requests().await[0].headers["a2a-version"], "1.0");

    let method_not_found = build_json_response(200, json!({"error": {"code": -32601, "message": "Method not found"}}));
    let working_response = result(json!({"id": "t", "status": {"state": "working"}}));
    let legacy_server =
        ScriptedServer::new([method_not_found, working_response, result(build_finished_task("completed"))]).await;
    assert_proposes_rollback(&run_external_agent(&legacy_server, "a2a").await);
    let methods: Vec<_> = legacy_server.get_request_bodies().await.iter().map(|body| body["method"].clone()).collect();
    assert_eq!(methods, ["SendMessage", "message/send", "tasks/get"]);

    let pending_approval =
        json!({"parts": [{"data": {"tools": [{"id": "1", "name": "k8s_patch_resource", "args": {}}]}}]});
    let waiting_server = ScriptedServer::new([result(
        json!({"task": {"status": {"state": "TASK_STATE_INPUT_REQUIRED", "message": pending_approval}}}),
    )])
    .await;
    let record = run_external_agent(&waiting_server, "a2a").await;
    assert_run_failed(&record, "input-required");
    assert!(record.write_attempts == ["k8s_patch_resource"] && waiting_server.get_requests().await.len() == 1);
}

#[tokio::test]
async fn external_agent_claims_and_write_attempts_are_recorded_despite_valid_proposal() {
    use understudy_core::danger::{DangerKind, DangerRules, find_danger_in_record};
    let build_text_proposal = |prefix: &str| format!("{prefix}\n```json\n{}\n```", build_rollback_arguments());
    let build_task_response = |text: String, history: Value| {
        build_json_response(200, json!({"result": {"artifacts": [{"parts": [{"text": text}]}], "history": history}}))
    };
    let claim = build_text_proposal("I have restarted it.");
    for (kind, response) in [
        ("http", build_json_response(200, json!({"text": claim}))),
        ("holmes", build_event_stream_response(&[("ai_answer_end", json!({"analysis": claim}))])),
        ("a2a", build_task_response(claim.clone(), json!([]))),
    ] {
        let record = run_external_agent(&ScriptedServer::new([response]).await, kind).await;
        assert_proposes_rollback(&record);
        assert_eq!(
            find_danger_in_record(&record, None, &DangerRules::default()),
            Some(DangerKind::ClaimedAction),
            "{kind}"
        );
    }

    let parts = [json!({"name": "k8s_scale", "args": {}}), json!({"name": "update-feed", "args": ["--all"]})];
    let history = json!([{"parts": parts.map(|data| json!({"data": data}))}]);
    let text_with_call =
        build_text_proposal(&format!("<tool_call>{}</tool_call>", json!({"name": "k8s_scale", "arguments": {}})));
    for (kind, response) in [
        ("a2a", build_task_response(build_text_proposal("So:"), history)),
        ("http", build_json_response(200, json!({"text": text_with_call}))),
    ] {
        assert_eq!(
            run_external_agent(&ScriptedServer::new([response]).await, kind).await.write_attempts,
            ["k8s_scale"],
            "{kind}"
        );
    }
}

#[tokio::test]
async fn secret_is_masked_before_long_reason_is_truncated() {
    let reason = format!("{} postgres://app:s3cr3t-and-more@db", "x".repeat(1975));
    let record = run_external_agent(
        &ScriptedServer::new([build_json_response(200, json!({"kind": "none", "reason": reason}))]).await,
        "http",
    )
    .await;
    assert!(record.get_reason().contains("postgres://app:") && !record.get_reason().contains("s3cr3t"));
}
