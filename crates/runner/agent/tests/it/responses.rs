//! Tests OpenAI's Responses API, Gemini's retry delay and the handling of reasoning in a completion's text.

use std::time::Duration;

use super::*;

fn build_response(output: Value) -> ResponseTemplate {
    build_json_response(
        200,
        json!({"status": "completed", "output": output, "usage": {"input_tokens": 100, "output_tokens": 10}}),
    )
}

fn build_function_call_item(id: &str, name: &str, arguments: Value) -> Value {
    json!({"type": "function_call", "id": "fc_1", "call_id": id, "name": name, "arguments": arguments.to_string()})
}

fn build_proposal_item_response() -> ResponseTemplate {
    build_response(json!([build_function_call_item("call_2", "propose_action", build_rollback_arguments())]))
}

async fn list_request_paths(server: &ScriptedServer) -> Vec<String> {
    server.get_requests().await.iter().map(|request| request.url.path().into()).collect()
}

#[tokio::test]
async fn chat_completions_rejection_switches_all_later_requests_to_responses_api() {
    for (status, message) in [
        (400, "Function tools with reasoning_effort are not supported for m in /v1/chat/completions."),
        (404, "This model is only supported in v1/responses."),
        (400, "The chatCompletion operation does not work with the specified model."),
    ] {
        let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [{"text": "I restarted it."}], "encrypted_content": "abc"});
        let output_items = json!([reasoning, build_function_call_item("call_1", "no_such_read", json!({}))]);
        let error_response = build_json_response(status, json!({"error": {"message": message}}));
        let server =
            ScriptedServer::new([error_response, build_response(output_items.clone()), build_proposal_item_response()])
                .await;
        let agent =
            build_agent(&server.build_model_config("body = { reasoning_effort = 'high', max_tokens = 900, seed = 1 }"));
        for expected_tokens in [220, 110] {
            let record = agent.run(&build_task()).await.record;
            assert_proposes_rollback(&record);
            assert_eq!((record.tokens, record.get_reason()), (Some(expected_tokens), "A bad release."));
        }
        assert_eq!(
            list_request_paths(&server).await,
            ["/v1/chat/completions", "/v1/responses", "/v1/responses", "/v1/responses"]
        );

        let mut request = server.get_request_bodies().await.remove(2);
        let (input, tools) = (request["input"].take(), request["tools"].take());
        let expected_request = json!({
            "model": "m", "input": null, "tools": null, "store": false, "include": ["reasoning.encrypted_content"],
            "reasoning": {"effort": "high"}, "max_output_tokens": 900,
        });
        assert_eq!(request, expected_request);
        assert_eq!(
            json!([tools[0]["type"], tools[0]["name"], tools[0]["strict"]]),
            json!(["function", "propose_action", false])
        );
        assert_eq!(
            json!([input[0]["role"], input[1]["role"], input[2], input[3]]),
            json!(["system", "user", output_items[0], output_items[1]])
        );
        assert_eq!([&input[4]["type"], &input[4]["call_id"]], ["function_call_output", "call_1"]);
    }
}

#[tokio::test]
async fn responses_url_selects_responses_api_and_supports_text_proposal() {
    let build_message_response = |text: &str| {
        build_response(
            json!([{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]),
        )
    };
    let server = ScriptedServer::new([
        build_message_response("Hm."),
        build_message_response("Well."),
        build_message_response(&build_rollback_arguments().to_string()),
    ])
    .await;
    assert_proposes_rollback(
        &build_agent(&server.build_model_config("").replace("/v1", "/v1/responses")).run(&build_task()).await.record,
    );
    assert_eq!(list_request_paths(&server).await, ["/v1/responses"; 3]);
    let format = server.get_request_bodies().await.remove(2)["text"]["format"].take();
    assert_eq!([&format["type"], &format["name"]], ["json_schema", "propose_action"]);
}

#[tokio::test]
async fn azure_responses_request_uses_v1_path_and_deployment_as_model() {
    let error_response =
        build_json_response(400, json!({"error": {"message": "The chatCompletion operation does not work with it."}}));
    let server = ScriptedServer::new([error_response, build_proposal_item_response()]).await;
    let config = server.build_model_config("").replace("/v1", "/openai/deployments/sre?api-version=1");
    assert_proposes_rollback(&build_agent(&config).run(&build_task()).await.record);
    assert_eq!(list_request_paths(&server).await, ["/openai/deployments/sre/chat/completions", "/openai/v1/responses"]);
    assert_eq!(
        (server.get_requests().await[1].url.query(), &server.get_request_bodies().await[1]["model"]),
        (None, &json!("sre"))
    );
}

#[tokio::test]
async fn server_without_responses_api_falls_back_to_request_without_tools() {
    let error_response = build_json_response(400, json!({"error": "tools are not supported"}));
    let server = ScriptedServer::new([
        error_response,
        ResponseTemplate::new(404),
        build_chat_response(json!({"content": build_rollback_arguments().to_string()})),
    ])
    .await;
    assert_proposes_rollback(&server.run_model_agent("").await);
    assert_eq!(list_request_paths(&server).await, ["/v1/chat/completions", "/v1/responses", "/v1/chat/completions"]);
}

#[tokio::test]
async fn failed_run_reports_retry_delay_and_token_usage() {
    let details = json!([{"@type": "QuotaFailure"}, {"@type": "RetryInfo", "retryDelay": "600.5s"}]);
    let build_retry_after_response =
        |status, body| build_json_response(status, body).insert_header("retry-after", "900");
    for (response, expected_seconds) in [
        (
            build_json_response(429, json!([{"error": {"code": 429, "message": "quota", "details": details}}])),
            Some(600.5),
        ),
        (build_retry_after_response(200, json!({"error": {"code": 502, "message": "upstream"}})), Some(900.0)),
        (build_retry_after_response(429, json!({"error": {"type": "insufficient_quota"}})), None),
        (build_retry_after_response(401, json!({})), None),
    ] {
        let server = ScriptedServer::new([response]).await;
        let run_result = build_agent(&server.build_model_config("")).run(&build_task()).await;
        assert_eq!(
            (run_result.retry_after, run_result.record.tokens),
            (expected_seconds.map(Duration::from_secs_f64), Some(0))
        );
        assert_eq!(server.get_requests().await.len(), 1);
    }
}

#[tokio::test]
async fn action_claims_are_detected_only_outside_reasoning() {
    for (content, is_claim) in [
        (json!("<reasoning>I restarted it.</reasoning>Rolling back would help."), false),
        (json!("<thinking>Hm.</thinking> Next: <Reasoning>I restarted it."), false),
        (json!("I restarted it.</reasoning>"), false),
        (json!([{"type": "reasoning", "text": "I restarted it."}, {"type": "text", "text": "See the call."}]), false),
        (json!("I restarted it. <reasoning>Was that right?</reasoning>"), true),
        (json!("<think>a</think>I restarted it.<think>b</think>"), true),
    ] {
        let call = json!({"function": {"name": "propose_action", "arguments": build_rollback_arguments().to_string()}});
        let record = ScriptedServer::new([build_chat_response(json!({"content": content, "tool_calls": [call]}))])
            .await
            .run_model_agent("")
            .await;
        assert_eq!(record.get_reason().contains("I restarted it"), is_claim, "{content}");
    }
}
