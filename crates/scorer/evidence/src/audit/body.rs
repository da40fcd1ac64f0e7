//! Reduces request and response bodies to snapshots.

use foldhash::HashMap;
use serde_json::{Map, Value};
use understudy_core::Time;
use understudy_core::change::{MaskedPatch, ObjectSnapshot, PodTemplate};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::owner::infer_pod_workload;

use super::entry::JsonBody;
use super::reduced_entry::{ObjectState, PodMetadata, RequestBody};
use super::route::{ApiVerb, ResourceRoute, Subresource};
use crate::json::RawFields;
use crate::metadata::{RawController, find_entry};

/// Caches snapshots and templates by their JSON text. Consecutive entries often repeat a spec, and computing its digest
/// is the most expensive step.
#[derive(Default)]
pub struct SnapshotCache {
    specs: HashMap<Box<str>, ObjectSnapshot>,
    templates: HashMap<Box<str>, Option<PodTemplate>>,
    cached_bytes: usize,
}

const MAX_CACHED_BYTES: usize = 2 << 20;

impl SnapshotCache {
    pub fn get_or_parse_template(&mut self, json: &str) -> Option<PodTemplate> {
        if let Some(cached) = self.templates.get(json) {
            return cached.clone();
        }
        let template = serde_json::from_str(json).ok().and_then(PodTemplate::from_json);
        self.reserve_capacity(json);
        self.templates.insert(json.into(), template.clone());
        template
    }

    /// Returns the snapshot of `object`, or `None` if it is not an object of `kind` or is nested too deeply.
    fn get_or_parse_snapshot(&mut self, kind: Kind, object: &RawFields) -> Option<ObjectSnapshot> {
        let build_snapshot = |keys: &[&str]| {
            let sections = keys.iter().filter_map(|key| Some((*key, object.get_raw(key)?)));
            let sections = sections.map(|(key, json)| Some((key.into(), serde_json::from_str(json).ok()?)));
            Some(ObjectSnapshot::from_sections(Some(kind), sections.collect::<Option<Map<_, _>>>()?))
        };
        if kind == Kind::ConfigMap {
            return build_snapshot(&["data", "binaryData"])
                .filter(|_| object.contains_key("data") || object.get_string("kind") == kind.as_str());
        }
        let spec = object.get_raw("spec")?;
        if let Some(cached) = self.specs.get(spec) {
            return Some(cached.clone());
        }
        let snapshot = build_snapshot(&["spec"])?;
        self.reserve_capacity(spec);
        self.specs.insert(spec.into(), snapshot.clone());
        Some(snapshot)
    }

    /// Adds the length of `json` to `cached_bytes`, first clearing the cache if it exceeds `MAX_CACHED_BYTES`.
    fn reserve_capacity(&mut self, json: &str) {
        if self.cached_bytes > MAX_CACHED_BYTES {
            *self = Self::default();
        }
        self.cached_bytes += json.len();
    }

    pub fn parse_request_body(&mut self, route: &ResourceRoute, body: &JsonBody) -> Option<RequestBody> {
        let (fields, body) = (body.get_fields(), &*body.json);
        let is_full_object =
            route.verb != ApiVerb::Patch || fields.contains_key("kind") && fields.contains_key("apiVersion");
        Some(match route.subresource {
            Subresource::Status => RequestBody::RolloutStatus {
                is_abort: RawFields::parse(fields.get_raw("status")?).get_raw("abort") == Some("true"),
            },
            Subresource::Scale if let Some(replica_count) = fields.get_object("spec").get_number("replicas") => {
                RequestBody::Replicas(replica_count)
            }
            // A Scale object omits `spec.replicas` when it is zero.
            Subresource::Scale if is_full_object => RequestBody::Replicas(0),
            Subresource::Scale => {
                RequestBody::Replicas(parse_patch(body, &fields)?.infer_changes().first()?.arguments.replicas?)
            }
            _ if is_full_object && let Some(snapshot) = self.get_or_parse_snapshot(route.kind, &fields) => {
                RequestBody::FullObject(snapshot)
            }
            _ if route.verb == ApiVerb::Patch => RequestBody::Patch(parse_patch(body, &fields)?),
            _ => return None,
        })
    }

    /// Parses the state of `object`. If `object` is the response to a server-side apply, `server_side_apply` is that
    /// request's field manager and time.
    pub fn parse_object_state(
        &mut self,
        route: &ResourceRoute,
        object: &RawFields,
        server_side_apply: Option<(&str, Time)>,
    ) -> Option<ObjectState> {
        let (metadata, status) = (object.get_object("metadata"), object.get_object("status"));
        let running_replicas = status.get_number("replicas").or(object.contains_key("status").then_some(0));
        if route.subresource == Subresource::Scale {
            return Some(ObjectState { running_replicas, ..ObjectState::default() });
        }
        let generation = metadata.get_number("generation").filter(|_| route.kind.is_workload());
        // An apply that changes a field updates its manager's `time` in `managedFields`, and a changed spec has a
        // `generation` above `observedGeneration`.
        let predates_request = |(manager, request_time): (&str, Time)| {
            let mut manager_entries =
                metadata.get_objects("managedFields").filter(|entry| entry.get_string("manager") == manager);
            manager_entries
                .find(|entry| entry.get_string("operation") == "Apply")?
                .get_time("time")
                .map(|time| time.timestamp() < request_time.timestamp())
        };
        let is_generation_observed = generation.is_some() && generation == status.get_number("observedGeneration");
        Some(ObjectState {
            snapshot: Some(self.get_or_parse_snapshot(route.kind, object)?),
            uid: metadata.get_string("uid").into(),
            generation,
            running_replicas,
            is_unchanged: is_generation_observed || server_side_apply.and_then(predates_request) == Some(true),
        })
    }
}

fn parse_patch(body: &str, fields: &RawFields) -> Option<MaskedPatch> {
    // GKE stores a body in a struct that cannot hold an array, so a body with only `@type` is a dropped JSON patch.
    if fields.contains_key("@type")
        && !["spec", "data", "binaryData", "metadata"].iter().any(|key| fields.contains_key(key))
    {
        return None;
    }
    MaskedPatch::from_body(serde_json::from_str::<Value>(body).ok()?)
}

/// Returns true if the options in the `body` of a deletion or eviction request a dry run. The URI does not show this.
pub fn is_dry_run_deletion(body: &JsonBody) -> bool {
    let fields = body.get_fields();
    [fields.get_raw("dryRun"), fields.get_object("deleteOptions").get_raw("dryRun")]
        .iter()
        .flatten()
        .any(|modes| modes.contains("All"))
}

/// Returns the owning workload and the node of `pod`, or `None` if it has no `spec`.
pub fn parse_pod_metadata(namespace: &str, pod: &RawFields) -> Option<PodMetadata> {
    let (metadata, spec) = (pod.get_object("metadata"), RawFields::parse(pod.get_raw("spec")?));
    let (name, labels, controller) =
        (metadata.get_string("name"), metadata.get_object("labels"), RawController::from_metadata(&metadata));
    let controller = controller.as_ref().map(RawController::as_reference);
    let workload = infer_pod_workload(namespace, &name, controller, |key| find_entry(&labels, key));
    let owner = (!workload.has_kind(Kind::Pod)).then_some(workload);
    Some(PodMetadata { owner, node: spec.get_string("nodeName").into() })
}
