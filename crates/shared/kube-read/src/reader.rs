//! The API server connection and its read operations: get, list, watch, logs and discovery.

use std::path::Path;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::Request;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use understudy_core::kubernetes::Kind;
use url::form_urlencoded::Serializer;

use crate::credentials::load_credentials;
use crate::error::{Error, MAX_RESPONSE_BYTES};
use crate::object::{ClusterObject, iter_items};
use crate::resource::{ApiResource, build_api_root, validate_path_segment};

/// The timeout of each request, because kube has none by default. Callers may apply a shorter one.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const SERVER_WATCH_TIMEOUT_SECONDS: u64 = 290;
/// The client-side timeout of a watch. If the server has not closed a watch by then, the connection was lost.
pub const MAX_WATCH_DURATION: Duration = Duration::from_secs(SERVER_WATCH_TIMEOUT_SECONDS + 10);

/// A Kubernetes client that can only read.
#[derive(Clone)]
pub struct ClusterReader(kube::Client);

/// The parameters of a list request. An empty selector matches all objects.
#[derive(Debug, Clone, Default)]
pub struct ListQuery {
    pub label_selector: String,
    pub field_selector: String,
    pub limit: Option<u32>,
    /// The `continue_token` of the previous page, or `None` for the first page.
    pub continue_token: Option<String>,
}

/// One page of a list response.
#[derive(Debug, Clone, Default)]
pub struct ListPage {
    pub items: Vec<ClusterObject>,
    pub resource_version: String,
    pub continue_token: Option<String>,
    /// The number of items after this page. The server omits it when the request has a selector.
    pub remaining_item_count: Option<u64>,
}

impl From<kube::Client> for ClusterReader {
    fn from(client: kube::Client) -> Self {
        Self(client)
    }
}

impl ClusterReader {
    /// The `limitBytes` of a log request. The server truncates a longer log, which drops its newest lines.
    pub const MAX_LOG_BYTES: usize = 4 << 20;

    /// Builds a client without sending a request. Returns `None` if [`load_credentials`] finds no credentials.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Option<Self>, Error> {
        Ok(load_credentials(kubeconfig).await?.map(kube::Client::try_from).transpose()?.map(Self))
    }

    /// Returns the object called `name`, or `None` if the response is 404.
    pub async fn get_object(
        &self,
        resource: impl Into<ApiResource>,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<ClusterObject>, Error> {
        let resource = resource.into();
        match self.get_json(&format!("{}/{}", resource.build_path(namespace)?, validate_path_segment(name)?)).await {
            Err(error) if error.get_status_code() == Some(404) => Ok(None),
            Ok(object) if !object["metadata"].is_object() => Err(Error::Malformed),
            result => ClusterObject::parse(resource.kind, result?).map(Some),
        }
    }

    pub async fn list_objects(
        &self,
        resource: impl Into<ApiResource>,
        namespace: Option<&str>,
        query: &ListQuery,
    ) -> Result<ListPage, Error> {
        let resource = resource.into();
        let limit = query.limit.map_or_default(|limit| limit.to_string());
        let parameters = [
            ("labelSelector", query.label_selector.as_str()),
            ("fieldSelector", &query.field_selector),
            ("limit", &limit),
            ("continue", query.continue_token.as_deref().unwrap_or_default()),
        ];
        let mut list = self.get_json(&append_query_string(resource.build_path(namespace)?, &parameters)).await?;
        let items = match list.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            Some(Value::Null) => Vec::new(),
            _ => return Err(Error::Malformed),
        };
        let metadata =
            Option::<ListMeta>::deserialize(&list["metadata"]).map_err(|_| Error::Malformed)?.unwrap_or_default();
        Ok(ListPage {
            items: items
                .into_iter()
                .map(|item| ClusterObject::parse(&resource.kind, item))
                .collect::<Result<_, _>>()?,
            resource_version: metadata.resource_version.unwrap_or_default(),
            continue_token: metadata.continue_.filter(|token| !token.is_empty()),
            remaining_item_count: metadata.remaining_item_count.and_then(|count| count.try_into().ok()),
        })
    }

    /// Streams the raw `{type, object}` events after `resource_version`, including bookmarks and errors. The stream
    /// ends within [`MAX_WATCH_DURATION`], with [`Error::TimedOut`] if the server has not closed it by then.
    pub async fn watch_objects(
        &self,
        resource: impl Into<ApiResource>,
        namespace: Option<&str>,
        resource_version: &str,
    ) -> Result<BoxStream<'static, Result<Value, Error>>, Error> {
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", resource_version),
            ("timeoutSeconds", &SERVER_WATCH_TIMEOUT_SECONDS.to_string()),
        ];
        let request = build_get_request(&append_query_string(resource.into().build_path(namespace)?, &parameters))?;
        let body =
            tokio::time::timeout(REQUEST_TIMEOUT, self.send_request(request)).await.map_err(|_| Error::TimedOut)??;
        let mut line_bytes = 0;
        let chunks = body.into_data_stream().map(move |chunk| {
            let chunk = chunk.map_err(std::io::Error::other)?;
            line_bytes = if chunk.contains(&b'\n') { 0 } else { line_bytes } + chunk.len();
            if line_bytes > MAX_RESPONSE_BYTES { Err(std::io::Error::other(Error::TooLarge)) } else { Ok(chunk) }
        });
        let bytes = chunks.into_async_read();
        let events = futures::AsyncBufReadExt::lines(bytes)
            .map(|line| serde_json::from_str(&line?).map_err(|_| Error::Malformed));
        let deadline = tokio::time::Instant::now() + MAX_WATCH_DURATION;
        let events_with_deadline = futures::stream::try_unfold(events.boxed(), move |mut events| async move {
            let next = tokio::time::timeout_at(deadline, events.try_next()).await.map_err(|_| Error::TimedOut)??;
            Ok(next.map(|event| (event, events)))
        });
        Ok(events_with_deadline.boxed())
    }

    /// Returns the last `line_count` lines of a container's log, or of its previous instance's log if `previous` is
    /// set.
    pub async fn get_logs(
        &self,
        namespace: &str,
        pod: &str,
        container: &str,
        previous: bool,
        line_count: usize,
    ) -> Result<String, Error> {
        let path = format!(
            "{}/{}/log",
            ApiResource::from(Kind::Pod).build_path(Some(namespace))?,
            validate_path_segment(pod)?
        );
        let previous = if previous { "true" } else { "" };
        let parameters = [
            ("container", container),
            ("previous", previous),
            ("tailLines", &line_count.to_string()),
            ("limitBytes", &Self::MAX_LOG_BYTES.to_string()),
        ];
        Ok(String::from_utf8_lossy(
            &self.fetch_body(build_get_request(&append_query_string(path, &parameters))?).await?,
        )
        .into_owned())
    }

    /// Looks up `kind` in the discovery API, for kinds that are not built in, such as custom resources.
    pub async fn discover_resource(&self, api_version: &str, kind: &str) -> Result<Option<ApiResource>, Error> {
        let resource_list = self.get_json(&build_api_root(api_version)?).await?;
        let mut resources = iter_items(&resource_list["resources"]).filter_map(|resource| {
            Some(ApiResource {
                kind: resource["kind"].as_str()?.to_owned().into(),
                api_version: api_version.to_owned().into(),
                plural: validate_path_segment(resource["name"].as_str()?).ok()?.to_owned().into(),
                namespaced: resource["namespaced"] == true,
            })
        });
        Ok(resources.find(|resource| resource.has_name(kind)))
    }

    /// Creates a self-subject review of the resource `plural`, and returns its status. The server persists nothing.
    pub(crate) async fn create_self_review(&self, plural: &str, spec: Value) -> Result<Value, Error> {
        let request = Request::post(format!("/apis/authorization.k8s.io/v1/{plural}"))
            .header("content-type", "application/json")
            .body(json!({"spec": spec}).to_string().into_bytes())
            .expect("the review path and header are valid");
        let review: Value = serde_json::from_slice(&self.fetch_body(request).await?).map_err(|_| Error::Malformed)?;
        Ok(review["status"].clone())
    }

    pub(crate) fn get_default_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    async fn get_json(&self, path: &str) -> Result<Value, Error> {
        serde_json::from_slice(&self.fetch_body(build_get_request(path)?).await?).map_err(|_| Error::Malformed)
    }

    async fn fetch_body(&self, request: Request<Vec<u8>>) -> Result<Vec<u8>, Error> {
        let read_response = async { collect_body(self.send_request(request).await?).await };
        tokio::time::timeout(REQUEST_TIMEOUT, read_response).await.map_err(|_| Error::TimedOut)?
    }

    async fn send_request(&self, request: Request<Vec<u8>>) -> Result<kube::client::Body, Error> {
        let (head, body) = self.0.send(request.map(Into::into)).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let status: Value = serde_json::from_slice(&collect_body(body).await?).unwrap_or_default();
        let message = status["message"].as_str().or(head.status.canonical_reason()).unwrap_or_default();
        Err(Error::Api { status: head.status.as_u16(), message: message.chars().take(500).collect() })
    }
}

async fn collect_body(body: kube::client::Body) -> Result<Vec<u8>, Error> {
    match Limited::new(body, MAX_RESPONSE_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes().into()),
        Err(error) if error.is::<LengthLimitError>() => Err(Error::TooLarge),
        Err(error) => Err(std::io::Error::other(error).into()),
    }
}

fn build_get_request(path: &str) -> Result<Request<Vec<u8>>, Error> {
    Request::get(path).body(Vec::new()).map_err(|_| Error::InvalidName(path.chars().take(80).collect()))
}

/// Appends the `parameters` that have a non-empty value to `path` as a URL-encoded query string.
fn append_query_string(path: String, parameters: &[(&str, &str)]) -> String {
    let non_empty_parameters = parameters.iter().filter(|(_, value)| !value.is_empty());
    format!("{path}?{}", Serializer::new(String::new()).extend_pairs(non_empty_parameters).finish())
}
