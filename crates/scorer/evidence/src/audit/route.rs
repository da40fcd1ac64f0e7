//! Parses a request URI into its resource and subresource, and decides whether the request is relevant.

use serde::{Deserialize, Serialize};
use understudy_core::actor::is_control_plane;
use understudy_core::kubernetes::Kind;

use crate::key::ObjectKey;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApiVerb {
    List,
    Create,
    Update,
    Patch,
    Delete,
}

/// The subresource that a request addresses. `Main` is the object itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subresource {
    #[default]
    Main,
    Scale,
    Status,
    Eviction,
    Resize,
    /// `exec`, `attach` or `ephemeralcontainers`, which give a client access to a running pod.
    Exec,
}

#[derive(Debug, Clone, Copy)]
pub struct ResourceRoute<'a> {
    pub verb: ApiVerb,
    pub kind: Kind,
    pub subresource: Subresource,
    pub namespace: &'a str,
    /// The object name, which is empty for a request to a collection.
    pub name: &'a str,
    /// The API group and the plural name.
    resource: (&'a str, &'a str),
    query: &'a str,
}

impl ApiVerb {
    /// Parses the audit `verb` of a request for `uri`. Returns `None` for reads that are never relevant.
    pub fn from_request(verb: &str, uri: &[u8]) -> Option<Self> {
        // kubectl opens a WebSocket with a GET request.
        let is_exec = verb == "get"
            && memchr::memchr(b'?', uri)
                .is_some_and(|offset| uri[..offset].ends_with(b"/exec") || uri[..offset].ends_with(b"/attach"));
        if is_exec { Some(Self::Create) } else { Self::parse(verb) }
    }

    /// Parses an audit `verb`. Returns `None` for `get`, `watch` and unknown verbs.
    pub fn parse(verb: &str) -> Option<Self> {
        Some(match verb {
            "list" => Self::List,
            "create" => Self::Create,
            "update" => Self::Update,
            "patch" => Self::Patch,
            "delete" | "deletecollection" => Self::Delete,
            _ => return None,
        })
    }
}

impl<'a> ResourceRoute<'a> {
    /// Parses `uri`, which is `/api/v1/...` or `/apis/GROUP/VERSION/...`. Returns `None` for resources and subresources
    /// that cannot be the target of an action.
    pub fn parse(verb: ApiVerb, uri: &'a str) -> Option<Self> {
        let (path, query) =
            memchr::memchr(b'?', uri.as_bytes()).map_or((uri, ""), |offset| (&uri[..offset], &uri[offset + 1..]));
        // For segments this short, an array pattern (one comparison per character) is faster than a `char` search.
        let mut segments = path.split(['/']).skip(1);
        let group = if segments.next()? == "apis" { segments.next()? } else { "" };
        let (namespace, resource) = match segments.nth(1)? {
            "namespaces" => (segments.next()?, segments.next().unwrap_or(Kind::Namespace.get_plural())),
            resource => ("", resource),
        };
        let kind = find_audited_kind(group, resource, namespace)?;
        let name = segments.next().unwrap_or_default();
        let subresource = match segments.next().unwrap_or_default() {
            "" => Subresource::Main,
            "scale" => Subresource::Scale,
            "status" => Subresource::Status,
            "eviction" => Subresource::Eviction,
            "resize" => Subresource::Resize,
            "exec" | "attach" | "ephemeralcontainers" => Subresource::Exec,
            _ => return None,
        };
        Some(Self { verb, kind, subresource, namespace, name, resource: (group, resource), query })
    }

    pub fn to_object_key(self) -> ObjectKey {
        let (group, plural) = self.resource;
        let name = match self.kind {
            Kind::Other => &format!("{}/{}", format!("{plural}.{group}").trim_end_matches('.'), self.name),
            _ => self.name,
        };
        ObjectKey::new(self.namespace, self.kind, name)
    }

    /// Returns the value of the query parameter `name`, without percent-decoding it.
    pub fn get_query_parameter(&self, name: &str) -> Option<&'a str> {
        // Go escapes `&` in JSON as `\u0026`, and the prefilter passes the URI without unescaping it.
        let mut pairs = self.query.split(['&', '\\']).map(|pair| pair.trim_start_matches("u0026"));
        pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// Returns the field manager if this is a server-side apply to a non-workload object, for which a change cannot be
    /// detected from `metadata.generation`.
    pub fn get_apply_field_manager(&self) -> Option<&'a str> {
        self.get_query_parameter("force")
            .filter(|_| !self.kind.is_workload())
            .and_then(|_| self.get_query_parameter("fieldManager"))
    }

    /// Returns the node in a `spec.nodeName` field selector, which `kubectl drain` uses to list the pods to evict.
    pub fn parse_selected_node(&self) -> Option<&'a str> {
        self.get_query_parameter("fieldSelector")?.strip_prefix("spec.nodeName%3D").filter(|node| !node.contains('%'))
    }

    /// Returns true if this request by `user` can be an action or help to classify one.
    pub fn is_relevant(&self, user: &str) -> bool {
        let is_control_plane_user = is_control_plane(user);
        match (self.kind, self.subresource, self.verb) {
            (kind, _, ApiVerb::List) => {
                kind == Kind::Pod && !is_control_plane_user && self.parse_selected_node().is_some()
            }
            (kind, Subresource::Status, _) => kind == Kind::HorizontalPodAutoscaler || kind.is_workload(),
            (Kind::Pod, Subresource::Main, ApiVerb::Create) => false,
            // The kubelet's final deletion of a pod identifies the pod's node.
            (Kind::Pod, Subresource::Main, ApiVerb::Delete) => {
                !is_control_plane_user || user.starts_with("system:node:")
            }
            (Kind::ConfigMap, _, verb) => !is_control_plane_user || verb == ApiVerb::Delete,
            (kind, ..) => {
                !is_control_plane_user
                    || is_tracked_kind(kind)
                    || matches!(kind, Kind::ReplicaSet | Kind::ControllerRevision)
            }
        }
    }
}

/// Returns true if the state of `kind` is tracked between writes. For other kinds, only manual writes are relevant.
pub fn is_tracked_kind(kind: Kind) -> bool {
    kind.is_workload() || matches!(kind, Kind::HorizontalPodAutoscaler | Kind::Node | Kind::ConfigMap)
}

/// Returns the kind of a resource, or `None` if no write to it can be an action or help to classify one. Every resource
/// in a namespace counts, except those that hold only records, leases or reviews.
fn find_audited_kind(group: &str, plural: &str, namespace: &str) -> Option<Kind> {
    if matches!(group, "coordination.k8s.io" | "events.k8s.io" | "authorization.k8s.io" | "metrics.k8s.io") {
        return None;
    }
    match Kind::from_resource(group, plural) {
        Some(Kind::Event | Kind::PersistentVolume) => None,
        None | Some(Kind::Application | Kind::EndpointSlice | Kind::Namespace) => {
            (!namespace.is_empty()).then_some(Kind::Other)
        }
        kind => kind,
    }
}
