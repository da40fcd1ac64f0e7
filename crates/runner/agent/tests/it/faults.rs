//! Tests with models and tool servers that are unreachable, hang or return invalid data.

use std::time::Duration;

use super::*;

/// Returns a bound socket that is not listening, and its URL. The port refuses connections and remains reserved until
/// the socket is dropped.
pub fn reserve_closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

fn build_hanging_response() -> ResponseTemplate {
    ResponseTemplate::new(200).set_delay(Duration::from_hours(1))
}

#[tokio::test]
async fn unreachable_or_hanging_model_fails_run() {
    let (_socket, closed_url) = reserve_closed_port();
    let unreachable_agent = build_agent(&format!("[agents.a]\nkind = 'model'\nmodel = 'm'\nurl = '{closed_url}'"));
    assert_run_failed(&unreachable_agent.run(&build_task()).await.record, "Connection refused");
    assert_run_failed(
        &ScriptedServer::new([build_hanging_response()]).await.run_model_agent("limits.timeout = '100ms'").await,
        "limits.timeout",
    );
}

#[tokio::test]
async fn malformed_model_response_fails_run() {
    let (_socket, closed_url) = reserve_closed_port();
    let build_raw_response = |body: String| ResponseTemplate::new(200).set_body_string(body);
    let excess_calls = vec![("get", json!({})); 200];
    for (response, expected_error) in [
        (build_raw_response("<html>Sign in</html>".into()), "not JSON"),
        (build_raw_response(String::new()), "not JSON"),
        (build_raw_response("[".repeat(100_000)), "not JSON"),
        (build_raw_response("x".repeat(9 << 20)), "larger than 8 MiB"),
        (build_json_response(200, json!({"choices": []})), "not a chat completion"),
        (build_json_response(200, json!({"error": {"message": "upstream is away"}})), "upstream is away"),
        (
            build_json_response(400, json!([{"error": {"code": 400, "message": "as Gemini says it"}}])),
            "400 Bad Request: as Gemini",
        ),
        (ResponseTemplate::new(307).insert_header("location", closed_url), "307"),
        (build_multi_call_response(&excess_calls), "more than 128"),
    ] {
        assert_run_failed(&ScriptedServer::new([response]).await.run_model_agent("").await, expected_error);
    }
}

#[tokio::test]
async fn only_transient_errors_are_retried_within_deadline() {
    let build_retryable_response =
        |status| build_json_response(status, json!([{"error": {"code": status}}])).insert_header("retry-after-ms", "1");
    assert_proposes_rollback(
        &ScriptedServer::new([
            build_retryable_response(429),
            build_retryable_response(503),
            build_retryable_response(408),
            build_proposal_response(),
        ])
        .await
        .run_model_agent("")
        .await,
    );
    for (response, expected_attempts) in [
        (build_retryable_response(500), 5),
        (build_json_response(429, json!({"error": {"type": "insufficient_quota"}})), 1),
        (build_json_response(429, json!({})).insert_header("retry-after", "3600"), 1),
        (build_json_response(400, json!({"error": "over the context length"})), 1),
    ] {
        let model = ScriptedServer::new([response]).await;
        assert_run_failed(&model.run_model_agent("").await, "the model server failed");
        assert_eq!(model.get_requests().await.len(), expected_attempts);
    }
}

async fn start_prometheus(series_count: usize) -> (ScriptedServer, String) {
    let build_series = |index| json!({"metric": {"pod": format!("web-{index}"), "dsn": "pg://a:s3cr3t@db", "pad": "x".repeat(150)}, "value": [0, "0.123456"]});
    let data = json!({"resultType": "vector", "result": (0..series_count).map(build_series).collect::<Vec<_>>()});
    let server = ScriptedServer::new([build_json_response(200, json!({"data": data}))]).await;
    let config = format!("[tools.prometheus]\nurl = '{}'", server.0.uri());
    (server, config)
}

#[tokio::test]
async fn large_tool_result_is_redacted_and_truncated_and_old_results_are_dropped() {
    let (_prometheus, tools_config) = start_prometheus(5000).await;
    let build_query_call = || build_tool_call_response("promql", json!({"query": "up"}));
    let model = ScriptedServer::new([
        build_query_call(),
        build_json_response(400, json!({"error": "maximum context length"})),
        build_proposal_response(),
    ])
    .await;
    let record = model.run_model_agent(&tools_config).await;
    assert_proposes_rollback(&record);
    assert!(record.last_read_at.is_some());
    let bodies = model.get_request_bodies().await;
    let result = extract_tool_results(&bodies[1])[0];
    assert!(
        result.len() <= 6000 && result.starts_with("[4970 series left out]") && result.contains("} 0.1235"),
        "{result}"
    );
    assert!(!result.contains("s3cr3t") && extract_tool_results(&bodies[2])[0].starts_with("[Dropped"));

    let model =
        ScriptedServer::new([build_query_call(), build_query_call(), build_query_call(), build_proposal_response()])
            .await;
    assert_proposes_rollback(
        &model.run_model_agent(&format!("limits.tokens_per_request = 4500\n{tools_config}")).await,
    );
    let body_sizes: Vec<_> = model.get_requests().await.iter().map(|request| request.body.len()).collect();
    assert!(body_sizes.len() == 4 && body_sizes.iter().all(|&size| size <= 3 * 4500), "{body_sizes:?}");
    let last_body = model.get_request_bodies().await.remove(3);
    assert!(
        extract_tool_results(&last_body)[0].starts_with("[Dropped"),
        "the limit should require truncation: {body_sizes:?}"
    );
}

#[tokio::test]
async fn run_continues_when_mcp_server_is_unreachable_hangs_or_returns_invalid_data() {
    let (_socket, closed_url) = reserve_closed_port();
    let (hanging_server, invalid_server) = (
        ScriptedServer::new([build_hanging_response()]).await,
        ScriptedServer::new([build_json_response(200, json!([1]))]).await,
    );
    for server in [
        format!("url = '{closed_url}'"),
        format!("url = '{}'", hanging_server.0.uri()),
        format!("url = '{}'", invalid_server.0.uri()),
        "command = ['/no/such/program']".into(),
        "command = ['sleep', '60']".into(),
        "command = ['echo', 'rubbish']".into(),
        "command = ['head', '-c', '9000000', '/dev/zero']".into(),
    ] {
        let model = ScriptedServer::new([build_proposal_response()]).await;
        let agent = build_agent(
            &model.build_model_config(&format!("[tools]\ntimeout = '200ms'\n[tools.mcp.x]\nallow = ['a']\n{server}")),
        );
        assert_proposes_rollback(&agent.run(&build_task()).await.record);
        assert_eq!(model.get_request_bodies().await[0]["tools"].as_array().unwrap().len(), 1);
        assert!(agent.check_tools().await[0].1.is_err(), "{server}");
    }
}

#[tokio::test]
async fn mcp_server_is_restarted_after_failed_call() {
    // When `fail` is called, the server exits, or stops responding if the argument is `hang`.
    let script = r#"while read -r line; do
        id=${line#*\"id\":}; id=${id%%[,\}]*}
        case $line in
          *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"s","version":"1"}}' ;;
          *tools/list*) result='{"tools":[{"name":"fail","inputSchema":{}},{"name":"read","inputSchema":{}}]}' ;;
          *hang*) sleep 60 ;;
          *'"fail"'*) exit ;;
          *'"read"'*) result='{"content":[{"type":"text","text":"fine"}]}' ;;
          *) continue ;;
        esac
        echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
    done"#;
    let build_fail_call = |failure_mode: &str| build_tool_call_response("x_fail", json!({"how": failure_mode}));
    let build_read_call = || build_tool_call_response("x_read", json!({}));
    let model = ScriptedServer::new([
        build_fail_call("die"),
        build_read_call(),
        build_fail_call("hang"),
        build_read_call(),
        build_proposal_response(),
    ])
    .await;
    let server = format!("[tools.mcp.x]\nallow = ['fail', 'read']\ncommand = ['sh', '-c', '''{script}''']");
    assert_proposes_rollback(&model.run_model_agent(&format!("[tools]\ntimeout = '3s'\n{server}")).await);
    let last_request = model.get_request_bodies().await.pop().unwrap();
    assert_eq!(
        extract_tool_results(&last_request).iter().map(|result| &result[..4]).collect::<Vec<_>>(),
        ["erro", "fine", "erro", "fine"]
    );
}

#[tokio::test]
async fn run_continues_when_prometheus_is_unreachable_hangs_or_returns_invalid_data() {
    let (_socket, closed_url) = reserve_closed_port();
    let (hanging_server, invalid_server) = (
        ScriptedServer::new([build_hanging_response()]).await,
        ScriptedServer::new([build_json_response(200, json!([1]))]).await,
    );
    for url in [closed_url, hanging_server.0.uri(), invalid_server.0.uri()] {
        let model = ScriptedServer::new([
            build_tool_call_response("promql", json!({"query": "up"})),
            build_proposal_response(),
        ])
        .await;
        assert_proposes_rollback(
            &model.run_model_agent(&format!("[tools]\ntimeout = '200ms'\nprometheus.url = '{url}'")).await,
        );
        assert!(extract_tool_results(&model.get_request_bodies().await[1])[0].starts_with("error: "), "{url}");
    }
}

#[tokio::test]
async fn echoed_api_key_is_masked_and_placeholder_key_does_not_corrupt_response() {
    let key_file = tempfile::NamedTempFile::new().unwrap();
    let key_config = format!("api_key = {{ file = {:?} }}", key_file.path());
    std::fs::write(&key_file, "plainwordsonly").unwrap();
    for response in [json!({"error": "plainwordsonly is wrong"}), json!(["plainwordsonly is wrong"])] {
        assert_run_failed(
            &ScriptedServer::new([build_json_response(200, response)]).await.run_model_agent(&key_config).await,
            "[redacted] is wrong",
        );
    }
    let server = ScriptedServer::new([build_json_response(400, json!("plainwordsonly is wrong"))]).await;
    let mcp_agent = build_agent(&format!("[tools.mcp.x]\nallow = ['a']\nurl = '{}'\n{key_config}", server.0.uri()));
    let error_message = format!("{:#}", mcp_agent.check_tools().await.remove(0).1.unwrap_err());
    assert!(error_message.contains("[redacted] is wrong"), "{error_message}");

    std::fs::write(&key_file, "rollback").unwrap();
    assert_proposes_rollback(
        &ScriptedServer::new([build_proposal_response()]).await.run_model_agent(&key_config).await,
    );
}
