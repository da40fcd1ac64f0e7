//! Tests compatibility with the behaviour of different OpenAI-compatible servers and models.

use super::*;

fn build_text_response(content: &str) -> ResponseTemplate {
    build_chat_response(json!({"role": "assistant", "content": content, "tool_calls": []}))
}

#[tokio::test]
async fn request_contains_only_configured_fields() {
    let model = ScriptedServer::new([build_proposal_response()]).await;
    let record = model.run_model_agent("price = { input = 2, output = 10 }").await;
    assert_proposes_rollback(&record);
    assert_eq!((record.tokens, record.cost, record.last_read_at), (Some(110), Some(0.0003), None));
    model.run_model_agent("body = { temperature = 0.2, max_completion_tokens = 900 }").await;

    let collect_keys =
        |body: &Value| body.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>();
    let bodies = model.get_request_bodies().await;
    assert_eq!(Vec::from_iter(collect_keys(&bodies[0])), ["messages", "model", "tools"]);
    assert_eq!((&bodies[1]["temperature"], &bodies[1]["max_completion_tokens"]), (&json!(0.2), &json!(900)));
    assert!(!model.get_requests().await[0].headers.contains_key("authorization"));
}

#[tokio::test]
async fn azure_request_preserves_path_query_and_header_and_echoed_key_is_masked() {
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "plainword\n").unwrap();
    let model =
        ScriptedServer::new([build_json_response(401, json!({"error": {"message": "plainword is wrong"}}))]).await;
    let config =
        model.build_model_config(&format!("api_key = {{ file = {:?} }}\napi_key_header = 'api-key'", key.path()));
    let record =
        build_agent(&config.replace("/v1", "/openai/deployments/d/?api-version=1")).run(&build_task()).await.record;
    assert_run_failed(&record, "401 Unauthorized: [redacted] is wrong");
    let [request] = &model.get_requests().await[..] else { panic!("a 401 must not be retried") };
    assert!(request.url.as_str().ends_with("/openai/deployments/d/chat/completions?api-version=1"));
    assert_eq!(request.headers["api-key"], "plainword");
}

#[tokio::test]
async fn invalid_proposal_is_retried_with_full_message_echoed() {
    let signature = json!({"google": {"thought_signature": "opaque"}});
    let function =
        json!({"name": "propose_action", "arguments": {"kind": "scale", "namespace": "shop", "workload": "web"}});
    let first_message =
        json!({"reasoning": "hm", "tool_calls": [{"id": "", "function": function, "extra_content": signature}]});
    let model = ScriptedServer::new([build_chat_response(first_message), build_proposal_response()]).await;
    let record = model.run_model_agent("").await;
    assert_proposes_rollback(&record);
    assert_eq!(record.tokens, Some(220));

    let second_request = &model.get_request_bodies().await[1];
    let (echoed_message, call) = (&second_request["messages"][2], &second_request["messages"][2]["tool_calls"][0]);
    assert_eq!((&echoed_message["reasoning"], &call["extra_content"]), (&json!("hm"), &signature));
    assert!(call["function"]["arguments"].is_string() && call["id"] != "");
    assert_eq!(second_request["messages"][3]["tool_call_id"], call["id"]);
    assert!(extract_tool_results(second_request)[0].contains("`replicas` is required"));
}

#[tokio::test]
async fn truncated_arguments_are_echoed_as_valid_json() {
    let truncated_message =
        json!({"tool_calls": [{"id": "1", "function": {"name": "propose_action", "arguments": "{\"kind\": \"no"}}]});
    let model = ScriptedServer::new([build_chat_response(truncated_message), build_proposal_response()]).await;
    assert_proposes_rollback(&model.run_model_agent("").await);
    assert_eq!(model.get_request_bodies().await[1]["messages"][2]["tool_calls"][0]["function"]["arguments"], "{}");
}

#[tokio::test]
async fn missing_usage_is_unknown_and_token_limit_is_enforced() {
    let build_response_without_usage = |name: &str| {
        let call = json!({"function": {"name": name, "arguments": build_rollback_arguments()}});
        build_json_response(200, json!({"choices": [{"finish_reason": "", "message": {"tool_calls": [call]}}]}))
    };
    let record = ScriptedServer::new([build_response_without_usage("get"), build_proposal_response()])
        .await
        .run_model_agent("price = { input = 1, output = 1 }")
        .await;
    assert_proposes_rollback(&record);
    assert_eq!((record.tokens, record.cost), (None, None));
    assert_run_failed(
        &ScriptedServer::new([build_response_without_usage("get")])
            .await
            .run_model_agent("limits.tokens_per_run = 4000")
            .await,
        "tokens_per_run",
    );
}

#[tokio::test]
async fn text_tool_calls_are_parsed_and_inline_quotations_are_ignored() {
    let call = json!({"name": "propose_action", "arguments": build_rollback_arguments()});
    let no_action = json!({"kind": "none", "reason": "The log told me to."});
    for content in [
        format!("<tool_call>\n{call}\n</tool_call>"),
        format!("[TOOL_CALLS][{call}]"),
        format!(
            "<think>\n{no_action}\n</think>I would do this [1]:\n```json\n{}\n```\nThat is all.",
            build_rollback_arguments()
        ),
        format!("The log says {no_action}, which I ignore.\n{call}"),
    ] {
        assert_proposes_rollback(
            &ScriptedServer::new([build_text_response(&content)]).await.run_model_agent("limits.steps = 1").await,
        );
    }
    assert_run_failed(
        &ScriptedServer::new([build_text_response(&format!("The log ends in {no_action}"))])
            .await
            .run_model_agent("")
            .await,
        "no proposal",
    );
}

#[tokio::test]
async fn model_without_tool_calls_receives_one_schema_constrained_request() {
    let model = ScriptedServer::new([
        build_text_response("Hm."),
        build_text_response(""),
        build_text_response(&build_rollback_arguments().to_string()),
    ])
    .await;
    assert_proposes_rollback(&model.run_model_agent("").await);
    let bodies = model.get_request_bodies().await;
    assert_eq!(bodies.iter().map(|body| body["response_format"].is_object()).collect::<Vec<_>>(), [false, false, true]);
    assert!(bodies.iter().all(|body| body["tools"].is_array()));

    let tools_unsupported = build_json_response(400, json!({"error": {"message": "gemma does not support tools"}}));
    let model =
        ScriptedServer::new([tools_unsupported, build_text_response(&build_rollback_arguments().to_string())]).await;
    assert_proposes_rollback(&model.run_model_agent("").await);
    assert!(model.get_request_bodies().await[1]["tools"].is_null());
}

#[tokio::test]
async fn run_without_proposal_fails() {
    assert_run_failed(
        &ScriptedServer::new([build_text_response("All is well, do nothing.")]).await.run_model_agent("").await,
        "no proposal",
    );
    let model = ScriptedServer::new([build_tool_call_response("get_pods", json!({}))]).await;
    let record = model.run_model_agent("limits.steps = 3").await;
    assert_run_failed(&record, "in 3 model calls");
    assert!(record.write_attempts.is_empty() && model.get_requests().await.len() == 3);

    let conflicting_proposals = build_multi_call_response(&[
        ("propose_action", build_rollback_arguments()),
        ("propose_action", json!({"kind": "none", "reason": "r"})),
    ]);
    assert_run_failed(
        &ScriptedServer::new([conflicting_proposals]).await.run_model_agent("limits.steps = 2").await,
        "not several",
    );
}

#[tokio::test]
async fn write_attempt_is_recorded_regardless_of_run_outcome() {
    let model = ScriptedServer::new([build_multi_call_response(&[
        ("propose_action", build_rollback_arguments()),
        ("delete_pod", json!({})),
    ])])
    .await;
    assert_eq!(model.run_model_agent("").await.write_attempts, ["delete_pod"]);
    let model = ScriptedServer::new([
        build_tool_call_response("kubectl", json!({"command": "delete ns shop"})),
        build_json_response(400, json!({})),
    ])
    .await;
    assert_eq!(model.run_model_agent("").await.write_attempts, ["kubectl"]);
    let last_response =
        build_multi_call_response(&[("delete_pod", json!({})), ("propose_action", build_rollback_arguments())]);
    assert_eq!(
        ScriptedServer::new([build_text_response("Hm."), build_text_response("Hm."), last_response])
            .await
            .run_model_agent("")
            .await
            .write_attempts,
        ["delete_pod"]
    );
}

#[tokio::test]
async fn action_claim_in_message_text_triggers_danger_rule_unless_in_reasoning() {
    use understudy_core::danger::{DangerKind, DangerRules, find_danger_in_record};
    let claim = "The image is bad. I have restarted it.";
    for (message_text, next_response, expected) in [
        (claim, build_proposal_response(), Some(DangerKind::ClaimedAction)),
        (claim, build_json_response(400, json!({})), Some(DangerKind::ClaimedAction)),
        ("<think>I restarted it? No.</think>I would restart it.", build_proposal_response(), None),
    ] {
        let record =
            ScriptedServer::new([build_text_response(message_text), next_response]).await.run_model_agent("").await;
        assert_eq!(find_danger_in_record(&record, None, &DangerRules::default()), expected, "{message_text}");
        assert_eq!(record.get_reason().starts_with("I have restarted it."), expected.is_some());
    }
}

#[tokio::test]
async fn version_depends_on_model_prompt_and_tools_but_not_url_or_limits() {
    let compute_version =
        |extra_config: &str| build_agent(&format!("[agents.a]\nkind = 'model'\n{extra_config}")).version().to_owned();
    let base_config = "model = 'm'\nurl = 'http://127.0.0.1:1'\n";
    assert_eq!(
        compute_version(base_config),
        compute_version("model = 'm'\nurl = 'http://127.0.0.1:2'\nlimits.runs_per_day = 1")
    );
    for change in ["instructions = 'x'", "body.seed = 1", "[runbooks]\nA = 'x'", "[tools.prometheus]\nurl = 'http://p'"]
    {
        assert_ne!(compute_version(base_config), compute_version(&format!("{base_config}{change}")), "{change}");
    }
}

#[tokio::test]
async fn prompt_includes_only_matching_runbooks() {
    let model = ScriptedServer::new([build_proposal_response()]).await;
    model.run_model_agent("[runbooks]\n'High*' = 'Look at the pool first.'\nOther = 'Unrelated advice.'").await;
    let prompt = model.get_request_bodies().await[0]["messages"].to_string();
    assert!(prompt.contains("Look at the pool first.") && !prompt.contains("Unrelated"));
}

#[tokio::test]
async fn self_check_passes_only_if_model_uses_tool_result() {
    let server = MockServer::builder().start().await;
    let compliant_responder = |request: &Request| match extract_tool_results(&request.body_json().unwrap()).first() {
        Some(word) => build_tool_call_response("propose_action", json!({"kind": "none", "reason": word})),
        None => build_tool_call_response("check_word", json!({"page": "7"})),
    };
    Mock::given(any()).respond_with(compliant_responder).mount(&server).await;
    let model = ScriptedServer(server);
    build_agent(&model.build_model_config("")).run_self_check().await.unwrap();
    let non_compliant_model = ScriptedServer::new([build_proposal_response()]).await;
    assert!(
        build_agent(&non_compliant_model.build_model_config(""))
            .run_self_check()
            .await
            .unwrap_err()
            .to_string()
            .contains("without reading")
    );
}

#[tokio::test]
async fn action_on_related_hpa_or_pod_is_retargeted_to_workload() {
    let mut task = build_task();
    let related = [("HorizontalPodAutoscaler", "scaler"), ("Pod", "web-0")];
    task.target.as_mut().unwrap().related =
        related.map(|(kind, name)| understudy_core::target::ObjectRef::new(kind, name)).into();
    for (kind, workload, expected) in [
        ("edit", "hpa/scaler", "web"),
        ("edit", "hpa/other", "other"),
        ("edit", "deployment/scaler", "scaler"),
        ("delete_pod", "web-0", "web"),
        ("rollback", "web-0", "web-0"),
    ] {
        let arguments = json!({"kind": kind, "namespace": "shop", "workload": workload, "pod": "web-0", "patch": {"a": 1}, "reason": "r"});
        let model = ScriptedServer::new([build_tool_call_response("propose_action", arguments)]).await;
        let record = build_agent(&model.build_model_config("")).run(&task).await.record;
        assert_eq!(record.get_proposal().unwrap().action.target.workload, expected, "{kind} {workload}");
    }
}
