//! Requests a completion from an OpenAI-compatible server. It uses the chat completions API, or the Responses API if
//! the server rejects the former.
//!
//! Requests and responses are raw JSON (`byot`), because async-openai's types reject many real responses and drop
//! fields that Gemini requires in later requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use opentelemetry::{Array, StringValue};
use reqwest::header::HeaderMap;
use secrecy::SecretString;
use serde_json::Value;
use tokio::time::Instant;
use understudy_config::agents as config;

use super::completion::Completion;
use super::errors::may_need_responses_api;
use super::responses::{self, OutputItems};
use crate::http::{self, Endpoint, find_status_error, format_excerpt};
use crate::run::RunContext;

#[derive(Clone)]
pub(super) struct ModelProvider {
    endpoint: Endpoint,
    /// An empty key that satisfies async-openai's `Config` trait. `endpoint` adds the real key.
    placeholder_key: SecretString,
    /// Set if `url` ends in `/responses`, or once the Responses API has accepted a request that chat completions
    /// rejected.
    uses_responses: Arc<AtomicBool>,
}

#[derive(Clone, Copy, PartialEq)]
enum ProviderApi {
    ChatCompletions,
    Responses,
}

impl ModelProvider {
    pub fn new(config: &config::ModelAgentConfig) -> Result<Self> {
        let (mut url, path) = (config.url.clone(), config.url.path().trim_end_matches('/'));
        url.set_path(path.trim_end_matches("/chat/completions").trim_end_matches("/responses"));
        let endpoint = Endpoint::new(url, config.api_key.clone(), config.api_key_header.as_deref())?;
        let uses_responses = Arc::new(path.ends_with("/responses").into());
        Ok(Self { endpoint, placeholder_key: SecretString::default(), uses_responses })
    }

    /// Sends `request`, which is in the chat completions format, and falls back to the Responses API if necessary.
    pub async fn create_completion(
        &self,
        request: &Value,
        output_items: &OutputItems,
        run: &RunContext<'_>,
    ) -> Result<Completion> {
        if self.uses_responses.load(Ordering::Relaxed) {
            return self.send_request(ProviderApi::Responses, request, output_items, run).await;
        }
        let chat_error = match self.send_request(ProviderApi::ChatCompletions, request, output_items, run).await {
            Err(error) if may_need_responses_api(&error) => error,
            result => return result,
        };
        match self.send_request(ProviderApi::Responses, request, output_items, run).await {
            Ok(completion) => {
                if !self.uses_responses.swap(true, Ordering::Relaxed) {
                    tracing::info!(
                        agent = run.agent_name(),
                        "refusal" = format!("{chat_error:#}"),
                        "using the Responses API"
                    );
                }
                Ok(completion)
            }
            // The server does not implement the Responses API, so return the original error.
            Err(error)
                if find_status_error(&error)
                    .is_some_and(|status_error| matches!(status_error.status.as_u16(), 404 | 405 | 501)) =>
            {
                Err(chat_error)
            }
            Err(error) => Err(error.context("the Responses API request failed")),
        }
    }

    async fn send_request(
        &self,
        api: ProviderApi,
        request: &Value,
        output_items: &OutputItems,
        run: &RunContext<'_>,
    ) -> Result<Completion> {
        let span = run.span().start_chat_span(request["model"].as_str().unwrap_or_default(), self.endpoint.url());
        if let Some(max_tokens) = request["max_completion_tokens"].as_i64().or(request["max_tokens"].as_i64()) {
            span.set_attribute("gen_ai.request.max_tokens", max_tokens);
        }
        let responses_request = (api == ProviderApi::Responses).then(|| {
            let mut responses_request = responses::build_request(request, output_items);
            self.split_azure_path().inspect(|&(_, deployment)| responses_request["model"] = deployment.into());
            responses_request
        });
        let completion =
            self.post_json(api, responses_request.as_ref().unwrap_or(request), run.deadline()).await.and_then(|body| {
                for (key, field) in [("gen_ai.response.id", "id"), ("gen_ai.response.model", "model")] {
                    body[field].as_str().into_iter().for_each(|text| span.set_attribute(key, format_excerpt(text)));
                }
                let parse_body =
                    if api == ProviderApi::Responses { responses::parse_response } else { Completion::parse };
                parse_body(body, run.messages().len())
            });
        if let Ok(completion) = &completion {
            let reasons = vec![StringValue::from(format_excerpt(&completion.finish_reason))];
            span.set_attribute("gen_ai.response.finish_reasons", opentelemetry::Value::Array(Array::from(reasons)));
            completion.usage.into_iter().for_each(|usage| span.set_usage(usage.input_tokens, usage.output_tokens));
        }
        span.end(completion.is_err().then_some("model_error"));
        completion
    }

    /// Splits the path of an Azure URL into the prefix and the deployment name. Azure's Responses API is not under the
    /// deployment's path, and takes the deployment name as `model`.
    fn split_azure_path(&self) -> Option<(&str, &str)> {
        self.endpoint.url().path().split_once("/openai/deployments/")
    }

    /// Posts `request` through `endpoint` instead of async-openai's transport, which has no response size limit, waits
    /// for any `Retry-After` delay, and logs the full body of a response that it cannot parse.
    async fn post_json(&self, api: ProviderApi, request: &Value, deadline: Instant) -> Result<Value> {
        let endpoint = self.endpoint.clone();
        let transport = tower::service_fn(move |request: HttpRequestFactory| {
            let endpoint = endpoint.clone();
            async move {
                let body = endpoint.fetch_json(request.build().await?, deadline).await;
                let body = body.map_err(|error| OpenAIError::Boxed(Box::new(TransportError(error))))?;
                Ok::<_, OpenAIError>(reqwest::Response::from(::http::Response::new(body.to_string())))
            }
        });
        let client = async_openai::Client::build(http::get_client()?, self.clone()).with_http_service(transport);
        let body = match api {
            ProviderApi::ChatCompletions => client.chat().create_byot(request).await,
            ProviderApi::Responses => client.responses().create_byot(request).await,
        };
        body.map_err(|error| match error {
            OpenAIError::Boxed(boxed) => boxed
                .downcast::<TransportError>()
                .map_or_else(|other_error| anyhow!(other_error), |transport_error| transport_error.0),
            other_error => other_error.into(),
        })
    }
}

/// Wraps an `endpoint` error so that it can be downcast after passing through async-openai.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct TransportError(anyhow::Error);

impl async_openai::config::Config for ModelProvider {
    fn headers(&self) -> HeaderMap {
        HeaderMap::new()
    }

    fn url(&self, path: &str) -> String {
        let mut url = self.endpoint.build_url(path);
        if let Some((prefix, _)) = self.split_azure_path().filter(|_| path == "/responses") {
            url.set_path(&format!("{prefix}/openai/v1{path}"));
            url.set_query(None);
        }
        url.into()
    }

    fn query(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn api_base(&self) -> &str {
        self.endpoint.url().as_str()
    }

    fn api_key(&self) -> &SecretString {
        &self.placeholder_key
    }
}
