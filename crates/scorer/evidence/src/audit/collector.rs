//! Converts relevant audit entries into facts.

use chrono::TimeDelta;
use percent_encoding::percent_decode_str;
use understudy_core::Time;
use understudy_core::evidence::ActorClass;
use understudy_core::kubernetes::Kind;

use super::body::{SnapshotCache, parse_pod_metadata};
use super::coverage::FileCoverage;
use super::damaged_entry::{EntryRemnant, has_truncated_body};
use super::entry::{self, AuditEntry, JsonBody, ParsedAuditRecord};
use super::neighbor_times::NeighborTimes;
use super::prefilter::{FilteredRecord, scan_entry};
use super::reduced_entry::{ClientTool, DamagedEntry, RequestBody, RequestOutcome, RevisionWrite, WriteRequest};
use super::repeat_cache::RepeatCache;
use super::request::AuditRequest;
use super::route::{ApiVerb, Subresource, is_tracked_kind};
use crate::fact::FactDetail;
use crate::fact_buffer::FactBuffer;
use crate::json::{self, RawFields};
use crate::key::ObjectKey;
use crate::position::RecordPosition;
use crate::report::FileStats;
use crate::revisions::Revision;

/// The state with which one worker thread reads audit entries.
pub struct AuditCollector {
    file_coverage: FileCoverage,
    gap_threshold: TimeDelta,
    snapshot_cache: SnapshotCache,
    /// The timestamp of the last prefiltered entry, truncated to seconds, as text and parsed.
    last_second: ([u8; 19], Time),
    repeat_cache: RepeatCache,
    /// The damaged entries of the current file that are resolved at its end, each with its wrapper's time, if any.
    deferred_entries: NeighborTimes<(EntryRemnant, Option<Time>)>,
}

impl AuditCollector {
    /// Creates a collector that splits coverage wherever there is no entry for `gap_threshold`.
    pub fn new(gap_threshold: TimeDelta, repeat_cache: RepeatCache) -> Self {
        let (snapshot_cache, last_second) = Default::default();
        Self {
            file_coverage: FileCoverage::new(gap_threshold),
            gap_threshold,
            snapshot_cache,
            last_second,
            repeat_cache,
            deferred_entries: NeighborTimes::default(),
        }
    }

    /// Returns the coverage of the current file and resets the per-file state.
    pub fn take_file_coverage(&mut self) -> FileCoverage {
        self.last_second = Default::default();
        std::mem::replace(&mut self.file_coverage, FileCoverage::new(self.gap_threshold))
    }

    /// Runs the prefilter on `record`, records its coverage and returns the part that still has to be parsed.
    pub fn filter_record(&mut self, record: &[u8], position: RecordPosition) -> FilteredRecord {
        let Some(scanned_entry) = scan_entry(record) else { return FilteredRecord::Unfiltered };
        if *scanned_entry.timestamp_seconds != self.last_second.0 {
            let Some(time) = json::parse_time(&(String::from_utf8_lossy(scanned_entry.timestamp_seconds) + "Z")) else {
                return FilteredRecord::Unfiltered;
            };
            self.last_second = (*scanned_entry.timestamp_seconds, time);
            self.file_coverage.add_time(time);
        }
        self.file_coverage.add_entry(self.last_second.1, scanned_entry.user, scanned_entry.uri);
        // A watch is logged again when it ends, with the timestamp of its start.
        if scanned_entry.verb != b"watch" {
            self.deferred_entries.add_time(position, self.last_second.1);
        }
        let is_duplicate = scanned_entry.status_version.is_some_and(|version| {
            self.repeat_cache.is_repeat(version, scanned_entry.compute_time(self.last_second.1))
        });
        scanned_entry
            .parse_ranges
            .filter(|_| !is_duplicate)
            .map_or(FilteredRecord::Irrelevant, |parse_ranges| parse_ranges.trim_record(record))
    }

    /// Adds a parsed audit entry. `bodies` are the request and response bodies if the prefilter removed them from
    /// `fields`.
    pub fn add_entry<'e>(
        &mut self,
        fields: &RawFields<'e>,
        bodies: [Option<JsonBody<'e>>; 2],
        position: RecordPosition,
        facts: &mut FactBuffer,
        stats: &mut FileStats,
    ) {
        let Some(ParsedAuditRecord { time, user, uri, entry }) = entry::parse_audit_record(fields) else {
            stats.is_log_service_export = true;
            return;
        };
        stats.audit_entry_count += 1;
        let Some(time) = time else {
            stats.missing_timestamp_count += 1;
            return self.add_damaged_entry(fields, None, position, facts);
        };
        self.file_coverage.add_time(time);
        self.file_coverage.add_entry(time, user.as_bytes(), uri.as_bytes());
        if !uri.contains("watch=") {
            self.deferred_entries.add_time(position, time);
        }
        let [request, response] = bodies;
        let entry = entry.map(|parsed_entry| AuditEntry {
            request: request.or(parsed_entry.request),
            response: response.or(parsed_entry.response),
            ..parsed_entry
        });
        if let Some(request) =
            entry.as_ref().and_then(|entry| AuditRequest::from_entry(entry, &user, &uri, time, position))
        {
            match !request.is_control_plane && has_truncated_body(fields) {
                true => self.dispatch_damaged_request(&request, None, facts),
                false => self.dispatch_request(&request, facts),
            }
        }
    }

    /// Adds the complete `fields` of a damaged entry. `wrapper_time` is used if the entry's own timestamp was lost.
    pub fn add_damaged_entry(
        &mut self,
        fields: &RawFields,
        wrapper_time: Option<Time>,
        position: RecordPosition,
        facts: &mut FactBuffer,
    ) {
        let time = entry::parse_audit_record(fields).and_then(|record| record.time).or(wrapper_time);
        match (EntryRemnant::from_fields(fields, time.is_none()), time) {
            (Some(remnant), Some(time)) => self.add_remnant(remnant, (None, time), position, facts),
            (Some(remnant), None) => self.deferred_entries.add_record(position, (remnant, None)),
            (None, _) => {}
        }
    }

    /// Adds a record of unknown type. It counts as a damaged entry if its file turns out to contain audit entries.
    pub fn add_unreadable_record(&mut self, wrapper_time: Option<Time>, position: RecordPosition) {
        self.deferred_entries.add_record(position, (EntryRemnant::UNREADABLE, wrapper_time));
    }

    /// Adds the entries that `collectors` deferred until the end of the current file to `facts`.
    pub fn resolve_deferred_entries(mut collectors: Vec<&mut Self>, facts: &mut FactBuffer) {
        let per_thread = collectors.iter_mut().map(|collector| std::mem::take(&mut collector.deferred_entries));
        for (position, (remnant, wrapper_time), (earliest, latest)) in
            NeighborTimes::resolve_times(per_thread.collect())
        {
            let time_range = wrapper_time.map_or((Some(earliest), latest), |time| (None, time));
            collectors[0].add_remnant(remnant, time_range, position, facts);
        }
    }

    fn add_remnant(
        &mut self,
        remnant: EntryRemnant,
        (not_before, time): (Option<Time>, Time),
        position: RecordPosition,
        facts: &mut FactBuffer,
    ) {
        match remnant {
            EntryRemnant::Request(json) => {
                if let Some(ParsedAuditRecord { user, uri, entry: Some(entry), .. }) =
                    entry::parse_audit_record(&RawFields::parse(&json))
                    && let Some(request) = AuditRequest::from_entry(&entry, &user, &uri, time, position)
                {
                    self.dispatch_damaged_request(&request, not_before, facts);
                }
            }
            EntryRemnant::PossibleWrite { id, object, requester } => {
                let object = object.unwrap_or_else(|| ObjectKey::new("", Kind::Node, ""));
                let entry = DamagedEntry::new(&id, &object, requester, (not_before, time));
                facts.push(time, object, position, FactDetail::DamagedEntry(entry.into()));
            }
        }
    }

    /// Dispatches `request` and, if it is recorded as a write that may have been applied, marks it as damaged.
    fn dispatch_damaged_request(&mut self, request: &AuditRequest, not_before: Option<Time>, facts: &mut FactBuffer) {
        let start_index = facts.count_facts();
        self.dispatch_request(request, facts);
        if facts.has_write_from(start_index)
            && matches!(request.outcome, RequestOutcome::Applied | RequestOutcome::ServerError)
        {
            let (object, requester) = (request.route.to_object_key(), Some(request.requester.clone()));
            let entry = DamagedEntry::new(&request.entry.id, &object, requester, (not_before, request.time));
            facts.push(request.time, object, request.position, FactDetail::DamagedEntry(entry.into()));
        }
    }

    /// Records `request` as a write, status update, revision write or pod listing. It is discarded only if no
    /// `[actors]` section could make it an action.
    fn dispatch_request(&mut self, request: &AuditRequest, facts: &mut FactBuffer) {
        let AuditRequest { time, position, entry, route, builtin_class, is_control_plane, outcome, .. } = *request;
        // Most no-effect requests are noise: Flux dry-runs every apply, and controllers retry after conflicts. The
        // others are retained only for `scorer explain`.
        let is_retained = match (outcome, builtin_class) {
            (RequestOutcome::Applied | RequestOutcome::ServerError, _) | (_, ActorClass::Human | ActorClass::Gate) => {
                true
            }
            other => other == (RequestOutcome::Rejected, ActorClass::Gitops),
        };
        if !is_retained {
            return;
        }
        let (is_controller, user) = (builtin_class == ActorClass::Automation, &request.requester.user);
        match (route.kind, route.subresource, route.verb) {
            (_, _, ApiVerb::List) if let (Some(node), false) = (route.parse_selected_node(), is_controller) => {
                let listing = FactDetail::PodListing(request.requester.clone().into());
                facts.push(time, ObjectKey::new("", Kind::Node, node), position, listing);
            }
            (_, _, ApiVerb::List) => {}
            (Kind::Secret, _, ApiVerb::Create) if is_control_plane => {}
            (Kind::Pod, _, ApiVerb::Delete)
                if is_control_plane && let Some(node) = user.strip_prefix("system:node:") =>
            {
                facts.push(time, route.to_object_key(), position, FactDetail::PodTerminated(node.into()));
            }
            (Kind::Rollout, Subresource::Status, _) if !is_controller => self.add_write(request, facts),
            (_, Subresource::Status, _) if outcome == RequestOutcome::Applied => self.add_status_update(request, facts),
            (_, Subresource::Status, _) => {}
            (Kind::ReplicaSet | Kind::ControllerRevision, ..)
                if is_controller && outcome == RequestOutcome::Applied =>
            {
                self.add_revision_write(request, facts)
            }
            (Kind::Pod, ..) if user.ends_with("argo-rollouts") => {}
            // Helm stores its release records in these objects.
            (Kind::Secret | Kind::ConfigMap, ..) if route.name.starts_with("sh.helm.release.") => {}
            (Kind::ConfigMap, ..) if is_control_plane && entry.request.is_none() => {}
            (kind, ..) if is_tracked_kind(kind) || kind == Kind::Pod || kind == Kind::Secret => {
                self.add_write(request, facts)
            }
            (Kind::ControllerRevision, ..) | (Kind::ReplicaSet, _, ApiVerb::Create) => {}
            _ if !is_control_plane && request.detect_client_tool() != ClientTool::BulkApply => {
                self.add_write(request, facts)
            }
            _ => {}
        }
    }

    /// Records a controller's status update, unless it is a repeat.
    fn add_status_update(
        &mut self,
        &AuditRequest { time, position, entry, route, .. }: &AuditRequest,
        facts: &mut FactBuffer,
    ) {
        // The request body of an accepted update contains the current spec and is smaller than the response.
        let body = entry.request.as_ref().filter(|_| route.verb == ApiVerb::Update).or(entry.response.as_ref());
        // An HPA has no generation and updates its status several times a minute.
        if route.kind == Kind::HorizontalPodAutoscaler
            && !self.repeat_cache.insert((route.namespace, route.name, body.is_some()), time)
        {
            return;
        }
        let state = body.and_then(|body| self.snapshot_cache.parse_object_state(&route, &body.get_fields(), None));
        if let Some((state, generation)) = state.as_ref().and_then(|state| Some((state, state.generation?)))
            && !state.uid.is_empty()
            && !self.repeat_cache.insert((state.uid.as_bytes(), generation.to_string().as_bytes()), time)
        {
            return;
        }
        facts.push(time, route.to_object_key(), position, FactDetail::Status(state.map(Box::new)));
    }

    fn add_revision_write(&mut self, request: &AuditRequest, facts: &mut FactBuffer) {
        let (AuditRequest { time, position, entry, route, .. }, actor) = (request, &request.requester.user);
        let (time, position) = (*time, *position);
        let is_creation = match route.verb {
            ApiVerb::Create => true,
            ApiVerb::Update | ApiVerb::Patch => false,
            _ => return,
        };
        let body = entry.request.as_ref().filter(|_| route.verb == ApiVerb::Update).or(entry.response.as_ref());
        let body = body.or(entry.request.as_ref().filter(|_| is_creation));
        let parsed_revision = body.and_then(|body| {
            Revision::from_object(&body.get_fields(), Some(time), |json| {
                self.snapshot_cache.get_or_parse_template(json)
            })
        });
        let number = parsed_revision.as_ref().and_then(|(_, revision)| revision.numbers.last().copied());
        let workload = match parsed_revision {
            Some((workload, revision)) => {
                if self.repeat_cache.insert(
                    (&workload, &revision.name, revision.created_at, &revision.numbers, revision.template.is_some()),
                    time,
                ) {
                    facts.push(time, workload.clone(), position, FactDetail::Revision(revision.into()));
                }
                workload
            }
            None => {
                let kind = match route.kind {
                    Kind::ReplicaSet if actor.ends_with("argo-rollouts") => Kind::Rollout,
                    Kind::ReplicaSet => Kind::Deployment,
                    _ if actor.ends_with("daemon-set-controller") => Kind::DaemonSet,
                    _ => Kind::StatefulSet,
                };
                ObjectKey::new(route.namespace, kind, route.name.rsplit_once('-').map_or(route.name, |(name, _)| name))
            }
        };
        let write = RevisionWrite { name: route.name.into(), is_creation, number };
        facts.push(time, workload, position, FactDetail::RevisionWrite(write.into()));
    }

    fn add_write(&mut self, request: &AuditRequest, facts: &mut FactBuffer) {
        let AuditRequest { time, position, entry, route, outcome, .. } = *request;
        let response =
            entry.response.as_ref().filter(|_| outcome == RequestOutcome::Applied).map_or_default(JsonBody::get_fields);
        let is_deletion = route.verb == ApiVerb::Delete || route.subresource == Subresource::Eviction;
        let write = |id: &str, request_body, response_state, pod: &RawFields| WriteRequest {
            id: if id.is_empty() { format!("{}/{}@{time}", route.kind, route.name).into() } else { id.into() },
            requester: request.requester.clone(),
            tool: request.detect_client_tool(),
            // A server-side apply creates the object if it does not exist, and then returns 201.
            verb: if entry.status_code == 201 && !is_deletion { ApiVerb::Create } else { route.verb },
            subresource: route.subresource,
            outcome,
            request_body,
            response_state,
            pod: (route.kind == Kind::Pod).then(|| parse_pod_metadata(route.namespace, pod)).flatten().map(Box::new),
        };
        if is_deletion && route.name.is_empty() && response.get_string("kind").ends_with("List") {
            for item in response.get_objects("items") {
                let name = item.get_object("metadata").get_string("name");
                let write = write(&format!("{}/{name}", entry.id), RequestBody::Unknown, None, &item);
                facts.push(
                    time,
                    ObjectKey::new(route.namespace, route.kind, &name),
                    position,
                    FactDetail::Write(write.into()),
                );
            }
            return;
        }
        let response_state = (is_tracked_kind(route.kind) && !is_deletion && response.contains_key("metadata"))
            .then(|| {
                self.snapshot_cache.parse_object_state(
                    &route,
                    &response,
                    route.get_apply_field_manager().map(|manager| (manager, time)),
                )
            })
            .flatten();
        let request_body = match &entry.request {
            _ if is_deletion => route.get_query_parameter("labelSelector").map(|label_selector| {
                RequestBody::LabelSelector(percent_decode_str(label_selector).decode_utf8_lossy().into())
            }),
            // The body of a Secret is never parsed, not even to compute a digest. An unknown kind may hold secrets too.
            _ if matches!(route.kind, Kind::Secret | Kind::Other)
                || route.verb == ApiVerb::Create && response_state.is_some() =>
            {
                None
            }
            Some(body) => self.snapshot_cache.parse_request_body(&route, body),
            None => None,
        };
        let write = write(&entry.id, request_body.unwrap_or(RequestBody::Unknown), response_state, &response);
        facts.push(time, route.to_object_key(), position, FactDetail::Write(write.into()));
    }
}
