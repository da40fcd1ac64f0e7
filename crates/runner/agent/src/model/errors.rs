//! Recognizes the model server errors after which a different request may succeed.

use crate::http::find_status_error;

/// Returns whether `error` has status 400, 413, 422 or 500 and its lowercased message contains one of `phrases`.
fn is_bad_request_containing(error: &anyhow::Error, phrases: &[&str]) -> bool {
    let status_error =
        find_status_error(error).filter(|status_error| matches!(status_error.status.as_u16(), 400 | 413 | 422 | 500));
    status_error.is_some_and(|status_error| {
        phrases.iter().any(|phrase| status_error.to_string().to_lowercase().contains(phrase))
    })
}

/// Returns whether the server rejected the request because it contains tools. Ollama does so for a model without a tool
/// template, and vLLM and llama.cpp do so when started without their tool-calling flags.
pub(super) fn is_tools_unsupported_error(error: &anyhow::Error) -> bool {
    is_bad_request_containing(
        error,
        &["support tools", "tool choice", "--jinja", "tools are not supported", "tool use"],
    )
}

pub(super) fn is_context_length_error(error: &anyhow::Error) -> bool {
    is_bad_request_containing(error, &["context", "too long", "too large", "maximum number of tokens"])
}

/// Returns whether the chat completions API rejected the model, or the use of tools with this model.
pub(super) fn may_need_responses_api(error: &anyhow::Error) -> bool {
    const ERROR_PHRASES: [&str; 8] = [
        "responses",
        "chat/completions",
        "chat completions",
        "chatcompletion",
        "not a chat model",
        "function tools",
        "tools are not supported",
        "reasoning_effort",
    ];
    find_status_error(error).is_some_and(|status_error| {
        let message = status_error.message.to_lowercase();
        matches!(status_error.status.as_u16(), 400 | 404 | 422)
            && ERROR_PHRASES.iter().any(|phrase| message.contains(phrase))
    })
}
