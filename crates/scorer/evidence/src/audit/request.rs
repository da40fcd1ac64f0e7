//! Extracts the route, sender, client tool and outcome of a relevant audit entry.

use understudy_core::Time;
use understudy_core::actor::{ActorRules, is_control_plane};
use understudy_core::evidence::ActorClass;

use super::body::is_dry_run_deletion;
use super::entry::AuditEntry;
use super::reduced_entry::{ClientTool, RequestOutcome, Requester};
use super::route::{ApiVerb, ResourceRoute, Subresource};
use crate::position::RecordPosition;

/// A relevant audit entry with its route and sender.
pub struct AuditRequest<'a> {
    pub time: Time,
    pub position: RecordPosition,
    pub entry: &'a AuditEntry<'a>,
    pub route: ResourceRoute<'a>,
    pub requester: Requester,
    /// The sender's class under the built-in rules. The config must not influence which facts are stored.
    pub builtin_class: ActorClass,
    /// Whether the sender is a built-in controller or a kubelet that acts for nobody else.
    pub is_control_plane: bool,
    pub outcome: RequestOutcome,
}

impl<'a> AuditRequest<'a> {
    /// Returns `None` if the request is not relevant.
    pub fn from_entry(
        entry: &'a AuditEntry,
        user: &str,
        uri: &'a str,
        time: Time,
        position: RecordPosition,
    ) -> Option<Self> {
        let mut route = ResourceRoute::parse(entry.verb, uri).filter(|route| route.is_relevant(user))?;
        if route.name.is_empty() {
            route.name = &entry.object_name;
        }
        let requester = Requester {
            user: user.into(),
            impersonated_user: entry.impersonated_user.clone(),
            user_agent: (*entry.user_agent).into(),
            field_manager: route.get_query_parameter("fieldManager").unwrap_or_default().into(),
        };
        let (actor, builtin_class) = requester.classify_actor(&ActorRules::default());
        let is_control_plane = builtin_class == ActorClass::Automation && is_control_plane(actor);
        let is_deletion = route.verb == ApiVerb::Delete || route.subresource == Subresource::Eviction;
        let is_dry_run = route.get_query_parameter("dryRun").is_some()
            || is_deletion && entry.request.as_ref().is_some_and(is_dry_run_deletion);
        let outcome = match entry.status_code {
            200..300 if is_dry_run => RequestOutcome::DryRun,
            // An `exec` request is answered by switching protocols.
            101 | 200..300 => RequestOutcome::Applied,
            500.. if !is_dry_run && !is_control_plane => RequestOutcome::ServerError,
            _ => RequestOutcome::Rejected,
        };
        Some(Self { time, position, entry, route, requester, builtin_class, is_control_plane, outcome })
    }

    pub fn detect_client_tool(&self) -> ClientTool {
        let user_agent = &self.entry.user_agent;
        match self.route.get_query_parameter("fieldManager") {
            _ if self.is_control_plane => ClientTool::ControlPlane,
            Some("kubectl-rollout") => ClientTool::KubectlRollout,
            Some("kubectl-annotate" | "kubectl-label" | "kubectl-last-applied") => ClientTool::KubectlMetadata,
            Some("kubectl") => ClientTool::KubectlServerSideApply,
            Some("kubectl-client-side-apply") => ClientTool::KubectlClientSideApply,
            // GKE logs omit the query string, so a missing field manager is significant only if `has_query` is true.
            None if user_agent.starts_with("kubectl") && self.entry.has_query => ClientTool::KubectlWithoutFieldManager,
            _ if user_agent.starts_with("Helm/") => ClientTool::BulkApply,
            _ if self.route.get_query_parameter("force").is_some() => ClientTool::BulkApply,
            _ => ClientTool::Other,
        }
    }
}
