//! Parses audit entries in the API server's format, the column format of AKS tables, and the GKE format.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use understudy_core::{Name, Time};

use super::route::ApiVerb;
use crate::json::RawFields;

/// A completed API request. String fields that the log omits are empty.
pub struct AuditEntry<'a> {
    pub id: Cow<'a, str>,
    pub verb: ApiVerb,
    /// True if the logged URI includes the request's query parameters.
    pub has_query: bool,
    /// The name from `objectRef`, needed because the URI of a create request contains no name.
    pub object_name: Name,
    pub impersonated_user: Name,
    pub user_agent: Cow<'a, str>,
    /// The HTTP status code of the response.
    pub status_code: u16,
    pub request: Option<JsonBody<'a>>,
    pub response: Option<JsonBody<'a>>,
}

/// The JSON text of a request or response body, with its top-level fields if they are already parsed.
pub struct JsonBody<'a> {
    pub json: Cow<'a, str>,
    parsed_fields: Option<RawFields<'a>>,
}

impl<'a> From<Cow<'a, str>> for JsonBody<'a> {
    fn from(json: Cow<'a, str>) -> Self {
        Self { json, parsed_fields: None }
    }
}

impl<'a> JsonBody<'a> {
    /// Parses `json`. Returns `None` unless it is a single valid object or array.
    pub fn parse(json: &'a str) -> Option<Self> {
        let fields = match json.starts_with('[') {
            true => serde_json::from_str(json).map(|IgnoredAny| RawFields::default()),
            false => serde_json::from_str(json),
        };
        Some(Self { json: json.into(), parsed_fields: Some(fields.ok()?) })
    }

    pub fn get_fields(&self) -> Cow<'_, RawFields<'_>> {
        self.parsed_fields.as_ref().map_or_else(|| Cow::Owned(RawFields::parse(&self.json)), Cow::Borrowed)
    }
}

/// The fields of an audit record that coverage needs, and the full entry if it can be relevant.
pub struct ParsedAuditRecord<'a> {
    pub time: Option<Time>,
    pub user: Name,
    pub uri: Cow<'a, str>,
    /// `None` if the request is not complete or its verb is never relevant.
    pub entry: Option<AuditEntry<'a>>,
}

pub fn is_audit_entry(fields: &RawFields) -> bool {
    fields.contains_key("verb") && (fields.contains_key("auditID") || fields.contains_key("requestURI"))
        || fields.contains_key("Verb") && fields.contains_key("AuditId")
        || fields.contains_key("protoPayload")
}

/// Parses an audit record in any supported format. Returns `None` for a call to the cloud provider's own API, which GKE
/// writes to the same log.
pub fn parse_audit_record<'a>(fields: &RawFields<'a>) -> Option<ParsedAuditRecord<'a>> {
    if fields.contains_key("protoPayload") { parse_gke_record(fields) } else { Some(parse_standard_record(fields)) }
}

fn parse_standard_record<'a>(fields: &RawFields<'a>) -> ParsedAuditRecord<'a> {
    let is_aks = fields.contains_key("AuditId");
    let key = |standard_key, aks_key| if is_aks { aks_key } else { standard_key };
    let get_nested_json =
        |standard_key, aks_key| fields.get_embedded_json(key(standard_key, aks_key)).unwrap_or_default();
    let (uri, object_ref) =
        (fields.get_string(key("requestURI", "RequestUri")), get_nested_json("objectRef", "ObjectRef"));
    let is_complete = matches!(&*fields.get_string(key("stage", "Stage")), "ResponseComplete" | "");
    let entry = ApiVerb::from_request(&fields.get_string(key("verb", "Verb")), uri.as_bytes())
        .filter(|_| is_complete)
        .map(|verb| AuditEntry {
            id: fields.get_string(key("auditID", "AuditId")),
            verb,
            has_query: !uri.is_empty(),
            object_name: RawFields::parse(&object_ref).get_string("name").into(),
            impersonated_user: RawFields::parse(&get_nested_json("impersonatedUser", "ImpersonatedUser"))
                .get_string("username")
                .into(),
            user_agent: fields.get_string(key("userAgent", "UserAgent")),
            status_code: RawFields::parse(&get_nested_json("responseStatus", "ResponseStatus"))
                .get_number("code")
                .unwrap_or(200),
            request: fields.get_embedded_json(key("requestObject", "RequestObject")).map(JsonBody::from),
            response: fields.get_embedded_json(key("responseObject", "ResponseObject")).map(JsonBody::from),
        });
    let timestamp_keys =
        ["requestReceivedTimestamp", "RequestReceivedTime", "stageTimestamp", "timestamp", "TimeGenerated"];
    ParsedAuditRecord {
        time: timestamp_keys.into_iter().find_map(|key| fields.get_time(key)),
        user: RawFields::parse(&get_nested_json("user", "User")).get_string("username").into(),
        uri: if uri.is_empty() { build_uri(&RawFields::parse(&object_ref)).into() } else { uri },
        entry,
    }
}

/// Builds a request URI from `object_ref`, for exports that omit `requestURI`.
fn build_uri(object_ref: &RawFields) -> String {
    let [group, namespace, resource, name, subresource] =
        ["apiGroup", "namespace", "resource", "name", "subresource"].map(|key| object_ref.get_string(key));
    format!("/apis/{group}/v1/namespaces/{namespace}/{resource}/{name}/{subresource}")
}

fn parse_gke_record<'a>(fields: &RawFields<'a>) -> Option<ParsedAuditRecord<'a>> {
    let payload = fields.get_object("protoPayload");
    if payload.get_string("serviceName") != "k8s.io" {
        return None;
    }
    let resource = payload.get_string("resourceName");
    let query = if fields.get_object("labels").contains_key("command.gke.io/dryRun") { "?dryRun=All" } else { "" };
    let uri = match resource.strip_prefix("core/") {
        Some(resource) => format!("/api/{resource}{query}"),
        None => format!("/apis/{resource}{query}"),
    };
    let entry = payload.get_string("methodName").rsplit('.').next().and_then(ApiVerb::parse).map(|verb| {
        AuditEntry {
            id: fields.get_string("insertId"),
            verb,
            has_query: false,
            object_name: Name::default(),
            impersonated_user: Name::default(),
            user_agent: payload.get_object("requestMetadata").get_string("callerSuppliedUserAgent"),
            // Map the gRPC code to HTTP: 2, 4, 13 and 14 are UNKNOWN, DEADLINE_EXCEEDED, INTERNAL and UNAVAILABLE.
            status_code: match payload.get_object("status").get_number("code").unwrap_or(0) {
                0 => 200,
                2 | 4 | 13 | 14 => 500,
                _ => 400,
            },
            request: payload.get_embedded_json("request").map(JsonBody::from),
            response: payload.get_embedded_json("response").map(JsonBody::from),
        }
    });
    let user = payload.get_object("authenticationInfo").get_string("principalEmail").into();
    Some(ParsedAuditRecord { time: fields.get_time("timestamp"), user, uri: uri.into(), entry })
}
