//! An HTTP client for the runner's feed and reports.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use reqwest::{Client, Response, StatusCode};
use understudy_common::http::{build_client, reject_redirect};
use understudy_common::token::AuthToken;
use understudy_core::incident::Incident;
use understudy_core::promotion::PromotionStatus;
use understudy_gate_engine::RunnerApi;
use url::Url;

/// How long a cached promotion status is usable. Dangerous proposals made after the last poll have not yet caused a
/// demotion, so the cache must expire.
const PROMOTION_STATUS_TTL: Duration = Duration::from_mins(3);

type PromotionStatusResult = Result<Option<Arc<PromotionStatus>>, String>;

pub struct RunnerClient {
    client: Client,
    url: Url,
    token: Option<AuthToken>,
    cached_status: Mutex<Option<(Instant, PromotionStatusResult)>>,
}

impl RunnerClient {
    pub fn new(url: Url, token: Option<AuthToken>, timeout: Duration) -> Result<Self> {
        let client = build_client(|builder| builder.timeout(timeout))?;
        Ok(Self { client, url, token, cached_status: Mutex::default() })
    }

    /// Fetches the lines of `shadow.jsonl` from the byte `offset`. Returns `None` if `offset` belongs to a file that
    /// has been replaced.
    pub async fn fetch_records(&self, offset: u64) -> Result<Option<Vec<u8>>> {
        let response = self.send_get(&["feed", "records"], Some(&format!("after={offset}"))).await?;
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            return Ok(None);
        }
        Ok(Some(response.error_for_status()?.bytes().await?.into()))
    }

    pub async fn fetch_promotion_status(&self) -> Result<Option<Arc<PromotionStatus>>> {
        let response = self.send_get(&["reports", "promotion.json"], None).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(response.error_for_status()?.json().await.context("cannot parse promotion.json")?))
    }

    /// Caches `result`; an error invalidates the previous status. Returns `true` on the first call, and when the cache
    /// changes between success and error.
    pub fn set_promotion_status(&self, result: PromotionStatusResult) -> bool {
        let is_ok = result.is_ok();
        let previous = self.cached_status.lock().expect("the lock is not poisoned").replace((Instant::now(), result));
        previous.is_none_or(|(_, previous)| previous.is_ok() != is_ok)
    }

    async fn send_get(&self, path: &[&str], query: Option<&str>) -> Result<Response> {
        let mut url = self.url.clone();
        url.path_segments_mut().ok().context("the runner's URL must begin with http")?.pop_if_empty().extend(path);
        url.set_query(query);
        let request =
            self.token.iter().fold(self.client.get(url), |request, token| request.bearer_auth(token.expose_secret()));
        let response = request.send().await.context("cannot reach the runner")?;
        reject_redirect(response.status(), response.headers()).context("check the runner's URL")?;
        if response.status() == StatusCode::UNAUTHORIZED {
            bail!("the runner rejected the gate's token; set UNDERSTUDY_TOKEN to the runner's token");
        }
        Ok(response)
    }
}

#[async_trait]
impl RunnerApi for RunnerClient {
    async fn fetch_incident(&self, id: &str) -> Result<Option<Incident>, String> {
        if id.is_empty() || id.len() > 64 || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Ok(None);
        }
        let fetch = async {
            anyhow::Ok(self.send_get(&["feed", "incidents", id], None).await?.error_for_status()?.json().await?)
        };
        fetch.await.map_err(|error| format!("{error:#}"))
    }

    fn get_promotion_status(&self) -> PromotionStatusResult {
        let cached_status = self.cached_status.lock().expect("the lock is not poisoned");
        let fresh_entry = cached_status.as_ref().filter(|(cached_at, _)| cached_at.elapsed() < PROMOTION_STATUS_TTL);
        fresh_entry.ok_or("the gate has not polled the runner in the last 3 minutes")?.1.clone()
    }
}
