//! Builds chat messages in Slack's incoming webhook format, which many other chat servers also accept.

use serde_json::{Value, json};

use crate::escape::escape_text;

/// Returns the JSON request body that posts `text`. The text is escaped so that content from an alert or a model cannot
/// mention a channel or disguise a link.
pub fn build_webhook_body(text: &str) -> Value {
    let text = escape_text(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": text, "unfurl_links": false, "unfurl_media": false})
}
