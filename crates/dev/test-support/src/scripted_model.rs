//! A mock OpenAI-compatible endpoint that returns scripted responses. It forces a code path and does not measure model
//! quality.

use futures::executor::block_on;
use serde_json::{Value, json};
use wiremock::matchers::path;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

#[derive(Debug)]
pub struct ScriptedModel {
    /// The base URL to pass as `--llm-url`.
    pub url: String,
    server: MockServer,
}

impl ScriptedModel {
    /// Starts the server. `build_completion` maps a request body to a chat completion, such as the result of
    /// [`build_proposal_completion`].
    pub fn start(build_completion: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Self {
        Self::start_with_responder(move |request| ResponseTemplate::new(200).set_body_json(build_completion(request)))
    }

    /// Like [`Self::start`], but `responder` builds the full HTTP response, so it can return error statuses, delays and
    /// malformed bodies.
    pub fn start_with_responder(responder: impl Fn(&Value) -> ResponseTemplate + Send + Sync + 'static) -> Self {
        let server = block_on(MockServer::builder().start());
        let mock = Mock::given(path("/v1/chat/completions"))
            .respond_with(move |request: &Request| responder(&parse_request_body(request)));
        block_on(mock.mount(&server));
        Self { url: format!("{}/v1", server.uri()), server }
    }

    /// Returns the `runner serve` flags that select this server.
    pub fn get_runner_flags(&self) -> [&str; 4] {
        ["--model", "scripted", "--llm-url", &self.url]
    }

    /// Returns the request bodies received so far.
    pub fn get_requests(&self) -> Vec<Value> {
        block_on(self.server.received_requests()).unwrap_or_default().iter().map(parse_request_body).collect()
    }
}

fn parse_request_body(request: &Request) -> Value {
    request.body_json().expect("the request body should be JSON")
}

/// Builds a chat completion that calls the tool `name` with `arguments` and reports a usage of 110 tokens.
pub fn build_tool_call_completion(name: &str, arguments: Value) -> Value {
    let call =
        json!({"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
    let message = json!({"role": "assistant", "content": null, "tool_calls": [call]});
    json!({
        "id": "scripted", "object": "chat.completion", "created": 1, "model": "scripted",
        "choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    })
}

/// Builds a chat completion that calls `propose_action` with `proposal`, which ends the agent's run.
pub fn build_proposal_completion(proposal: Value) -> Value {
    build_tool_call_completion("propose_action", proposal)
}
