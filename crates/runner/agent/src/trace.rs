//! OTLP spans for runs, model calls and tool calls, named according to OpenTelemetry's GenAI semantic conventions.
//!
//! Spans contain no prompts or results. A dedicated thread exports them from a bounded queue, so an unreachable
//! collector does not delay a run.

use std::env;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context as _, Result};
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use url::Url;

use crate::tools::ToolCall;

static TRACER_PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

/// Initializes the OTLP exporter. Does nothing unless `collector_url` or an OTLP endpoint variable is set. The
/// variables take precedence.
pub(crate) fn init_tracing(collector_url: Option<&Url>) -> Result<()> {
    let is_set = |variable: &str| env::var_os(variable).is_some_and(|value| !value.is_empty());
    let exporter = SpanExporter::builder().with_http();
    let exporter = match collector_url {
        _ if is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") => exporter,
        Some(url) => exporter
            .with_endpoint(format!("{}/v1/traces", url.as_str().trim_end_matches('/').trim_end_matches("/v1/traces"))),
        None => return Ok(()),
    };
    let exporter = exporter.build().context("cannot set up the OTLP exporter")?;
    let service_name = env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "understudy-runner".into());
    let resource = Resource::builder().with_service_name(service_name).build();
    TRACER_PROVIDER
        .get_or_init(|| SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build());
    Ok(())
}

/// Exports the remaining spans, waiting at most one second for the collector. Call it once, before the process exits.
pub async fn flush_traces() {
    if let Some(provider) = TRACER_PROVIDER.get() {
        let _ = tokio::task::spawn_blocking(|| provider.shutdown_with_timeout(Duration::from_secs(1))).await;
    }
}

/// A span that ends when it is dropped, so that a cancelled run still exports its progress.
pub(crate) struct TraceSpan(Context);

impl TraceSpan {
    pub fn start_run_span(agent: &str, incident_id: &str) -> Self {
        let span = Self(Context::new()).start_child_span("invoke_agent", agent, SpanKind::Internal);
        span.set_attribute("gen_ai.agent.name", agent.to_owned());
        span.set_attribute("gen_ai.conversation.id", incident_id.to_owned());
        span
    }

    pub fn start_chat_span(&self, model: &str, url: &Url) -> Self {
        let span = self.start_child_span("chat", model, SpanKind::Client);
        let host = url.host_str().unwrap_or_default();
        for span in [self, &span] {
            span.set_attribute("gen_ai.provider.name", get_provider_name(host));
            span.set_attribute("gen_ai.request.model", model.to_owned());
        }
        span.set_attribute("server.address", host.to_owned());
        span.set_attribute("server.port", i64::from(url.port_or_known_default().unwrap_or_default()));
        span
    }

    pub fn start_tool_span(&self, call: &ToolCall) -> Self {
        let span = self.start_child_span("execute_tool", &call.tool, SpanKind::Internal);
        span.set_attribute("gen_ai.tool.name", call.tool.clone());
        span.set_attribute("gen_ai.tool.type", "function");
        if !call.id.is_empty() {
            span.set_attribute("gen_ai.tool.call.id", call.id.clone());
        }
        span
    }

    fn start_child_span(&self, operation: &'static str, subject: &str, kind: SpanKind) -> Self {
        let Some(provider) = TRACER_PROVIDER.get() else { return Self(Context::new()) };
        let tracer = provider.tracer("understudy");
        let span = tracer.span_builder(format!("{operation} {subject}")).with_kind(kind);
        let span = Self(self.0.with_span(span.start_with_context(&tracer, &self.0)));
        span.set_attribute("gen_ai.operation.name", operation);
        span
    }

    pub fn set_attribute(&self, key: &'static str, value: impl Into<opentelemetry::Value>) {
        self.0.span().set_attribute(KeyValue::new(key, value));
    }

    pub fn set_usage(&self, input_tokens: u64, output_tokens: u64) {
        self.set_attribute("gen_ai.usage.input_tokens", i64::try_from(input_tokens).unwrap_or(i64::MAX));
        self.set_attribute("gen_ai.usage.output_tokens", i64::try_from(output_tokens).unwrap_or(i64::MAX));
    }

    pub fn get_trace_id(&self) -> Option<String> {
        let span = self.0.span();
        span.span_context().is_sampled().then(|| span.span_context().trace_id().to_string())
    }

    pub fn end(self, error: Option<&'static str>) {
        if let Some(error) = error {
            self.set_attribute("error.type", error);
            self.0.span().set_status(Status::error(error));
        }
    }
}

/// Returns the `gen_ai.provider.name` for `host`. An unknown host uses OpenAI's protocol, for which the conventions
/// specify `openai`.
fn get_provider_name(host: &str) -> &'static str {
    let providers =
        [(".azure.com", "azure.ai.openai"), (".anthropic.com", "anthropic"), (".googleapis.com", "gcp.gemini")];
    providers.into_iter().find(|(domain, _)| host.ends_with(domain)).map_or("openai", |(_, name)| name)
}
