//! Determines what the surviving fields of a truncated or corrupt audit entry say about its request.

use super::entry::{JsonBody, is_audit_entry, parse_audit_record};
use super::reduced_entry::Requester;
use super::route::{ApiVerb, ResourceRoute};
use crate::json::RawFields;
use crate::key::ObjectKey;

/// The keys of which an audit entry has exactly one, in any supported format.
pub const ENTRY_KEYS: [&str; 3] = ["auditID", "AuditId", "protoPayload"];
/// The annotation with which the API server marks an entry whose bodies it removed.
const TRUNCATION_ANNOTATION: &str = "audit.k8s.io/truncated";
/// The value with which AKS replaces a large body.
const AKS_BODY_PLACEHOLDER: &str = "skipped-too-big-size-object";
/// Larger fields are not buffered while an entry's time is unknown. Only bodies and annotations exceed this size.
const MAX_BUFFERED_FIELD_BYTES: usize = 4 << 10;

/// The surviving part of an entry that may be relevant.
#[derive(PartialEq)]
pub enum EntryRemnant {
    /// The verb, URI, user and response status survived. The value is a JSON object with the surviving fields.
    Request(String),
    /// The entry may be a write, and its outcome is unknown. Lost fields are empty or `None`.
    PossibleWrite { id: String, object: Option<ObjectKey>, requester: Option<Requester> },
}

impl EntryRemnant {
    /// The remnant of a record of which nothing is known.
    pub const UNREADABLE: Self = Self::PossibleWrite { id: String::new(), object: None, requester: None };

    /// Classifies the complete `fields` of a damaged entry. Returns `None` if they prove that it is irrelevant.
    /// `is_buffered` is true if the remnant is kept in memory until the end of the file.
    pub fn from_fields(fields: &RawFields, is_buffered: bool) -> Option<Self> {
        let has_any_key = |keys: &[&str]| keys.iter().chain(&["protoPayload"]).any(|key| fields.contains_key(key));
        let record = parse_audit_record(fields)?;
        let is_other_stage = |key| !matches!(&*fields.get_string(key), "ResponseComplete" | "");
        if is_audit_entry(fields) && record.entry.is_none() || ["stage", "Stage"].into_iter().any(is_other_stage) {
            return None;
        }
        let verb = record.entry.as_ref().map_or(ApiVerb::Patch, |entry| entry.verb);
        let route = match has_any_key(&["requestURI", "RequestUri", "objectRef", "ObjectRef"]) {
            true => Some(ResourceRoute::parse(verb, &record.uri)?),
            false => None,
        };
        if let (Some(route), Some(_), false) = (&route, &record.entry, record.user.is_empty()) {
            if !route.is_relevant(&record.user) {
                return None;
            }
            if has_any_key(&["responseStatus", "ResponseStatus"]) {
                let max_field_bytes = if is_buffered { MAX_BUFFERED_FIELD_BYTES } else { usize::MAX };
                return Some(Self::Request(serialize_fields(fields, max_field_bytes)));
            }
        }
        (verb != ApiVerb::List).then(|| Self::PossibleWrite {
            id: ["auditID", "AuditId"].map(|key| fields.get_string(key)).concat(),
            object: route.map(|route| route.to_object_key()),
            requester: (!record.user.is_empty()).then(|| Requester {
                user: record.user.clone(),
                impersonated_user: record.entry.as_ref().map_or_default(|entry| entry.impersonated_user.clone()),
                ..Requester::default()
            }),
        })
    }
}

/// Serializes `fields` as a JSON object, without the values that exceed `max_field_bytes`, except for GKE's payload.
fn serialize_fields(fields: &RawFields, max_field_bytes: usize) -> String {
    let retained_fields = fields.iter().filter(|(key, json)| json.len() <= max_field_bytes || *key == "protoPayload");
    let members: Vec<_> = retained_fields.map(|(key, json)| format!("{}:{json}", serde_json::json!(key))).collect();
    format!("{{{}}}", members.join(","))
}

/// Returns true if the API server or the provider removed or truncated a body of the well-formed entry `fields`.
pub fn has_truncated_body(fields: &RawFields) -> bool {
    let has_annotation = |key| fields.get_raw(key).is_some_and(|json| json.contains(TRUNCATION_ANNOTATION));
    let is_truncated = |key| {
        let body = fields.get_string(key);
        body == AKS_BODY_PLACEHOLDER || body.starts_with(['{', '[']) && JsonBody::parse(&body).is_none()
    };
    ["annotations", "Annotations", "labels"].into_iter().any(has_annotation)
        || ["requestObject", "responseObject", "RequestObject", "ResponseObject"].into_iter().any(is_truncated)
}
