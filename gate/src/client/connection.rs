//! The CLI's authenticated HTTP connection to a running gate.

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use understudy_common::command::to_usage_error;
use understudy_common::http::{build_client, reject_redirect};
use understudy_common::token::AuthToken;
use url::Url;

const TOKEN_VARIABLE: &str = "UNDERSTUDY_GATE_TOKEN";

#[derive(clap::Args)]
pub struct GateConnection {
    /// URL of the gate. The token is read from UNDERSTUDY_GATE_TOKEN, or from the file named by
    /// UNDERSTUDY_GATE_TOKEN_FILE
    #[arg(long, env = "UNDERSTUDY_GATE_URL", default_value = "http://127.0.0.1:9467")]
    url: Url,
}

impl GateConnection {
    pub async fn send_get(&self, path: &str) -> Result<Response> {
        self.send_request(self.build_request(Method::GET, path)?).await
    }

    pub async fn send_post(&self, path: &str, body: &Value, headers: &[(&str, &str)]) -> Result<Value> {
        let request = self.build_request(Method::POST, path)?.json(body);
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        Ok(self.send_request(request).await?.json().await?)
    }

    fn build_request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let token = AuthToken::load(TOKEN_VARIABLE, None).map_err(to_usage_error)?;
        let token = token.ok_or_else(|| {
            to_usage_error(anyhow!("no token is configured; set {TOKEN_VARIABLE} or {TOKEN_VARIABLE}_FILE"))
        })?;
        let url = format!("{}/v1/{path}", self.url.as_str().trim_end_matches('/'));
        let client = build_client(|builder| builder)?;
        Ok(client.request(method, url).bearer_auth(token.expose_secret()))
    }

    async fn send_request(&self, request: RequestBuilder) -> Result<Response> {
        let response =
            request.send().await.with_context(|| format!("no response from the gate at {}; check --url", self.url))?;
        reject_redirect(response.status(), response.headers()).context("check --url")?;
        match response.status() {
            StatusCode::OK => Ok(response),
            StatusCode::UNAUTHORIZED => bail!("the gate rejected the token in {TOKEN_VARIABLE}"),
            status => {
                let body: Value = response.json().await.unwrap_or_default();
                bail!(body["error"].as_str().map_or_else(|| format!("the gate returned {status}"), Into::into))
            }
        }
    }
}
