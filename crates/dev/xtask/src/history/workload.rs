//! Models a synthetic Deployment and builds the audit events for changes to it.

use std::fmt;

use serde_json::{Value, json};
use understudy_test_support::Time;

use super::scenarios::Remediation;

const PIPELINE_USERNAME: &str = "system:serviceaccount:ci:deployer";
const RESTARTED_AT_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";
pub const DEFAULT_REPLICA_COUNT: u32 = 3;

/// One line of an audit log.
pub struct AuditEvent(Value);

/// Serializes the fields in the order that the API server uses in a real log.
impl fmt::Display for AuditEvent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const FIELD_ORDER: &str = "kind apiVersion level auditID stage requestURI verb user sourceIPs userAgent objectRef \
            responseStatus requestObject responseObject requestReceivedTimestamp stageTimestamp";
        let fields = FIELD_ORDER.split(' ').filter_map(|key| Some(format!("{key:?}:{}", self.0.get(key)?)));
        write!(f, "{{{}}}", fields.collect::<Vec<_>>().join(","))
    }
}

pub struct SyntheticWorkload {
    pub namespace: String,
    pub name: &'static str,
    replicas: u32,
    memory_mib: u32,
    release_count: u32,
    generation: u32,
    template: Value,
    template_before_release: Value,
}

impl SyntheticWorkload {
    /// Creates the workload and returns it with the audit event of its creation.
    pub fn create(namespace: &str, name: &'static str, time: Time) -> (Self, AuditEvent) {
        let container =
            json!({"name": "app", "image": format!("acme/{name}:1.0"), "resources": {"limits": {"memory": "256Mi"}}});
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
        let mut workload = Self {
            namespace: namespace.into(),
            name,
            replicas: DEFAULT_REPLICA_COUNT,
            memory_mib: 256,
            release_count: 0,
            generation: 0,
            template_before_release: template.clone(),
            template,
        };
        let mut event = workload.record_patch(time, PIPELINE_USERNAME, "", workload.build_object());
        event.0["verb"] = "create".into();
        event.0["requestURI"] = format!("/apis/apps/v1/namespaces/{namespace}/deployments").into();
        event.0["responseStatus"]["code"] = 201.into();
        (workload, event)
    }

    pub fn format_raised_memory_limit(&self) -> String {
        format!("{}Mi", self.memory_mib + 128)
    }

    /// Deploys a new image: the faulty release that a later rollback reverts.
    pub fn deploy_release(&mut self, time: Time) -> AuditEvent {
        self.template_before_release = self.template.clone();
        self.release_count += 1;
        self.set_container_field(
            time,
            PIPELINE_USERNAME,
            "image",
            format!("acme/{}:1.{}", self.name, self.release_count).into(),
        )
    }

    /// Scales back to `DEFAULT_REPLICA_COUNT` after an incident. Returns `None` if the count is already the default.
    pub fn restore_replica_count(&mut self, time: Time) -> Option<AuditEvent> {
        (self.replicas != DEFAULT_REPLICA_COUNT)
            .then(|| self.set_replica_count(time, PIPELINE_USERNAME, DEFAULT_REPLICA_COUNT))
    }

    /// Applies `action` as `actor` and returns its audit event, or `None` for `Remediation::NoAction`.
    pub fn apply_remediation(&mut self, time: Time, actor: &str, action: Remediation) -> Option<AuditEvent> {
        Some(match action {
            Remediation::NoAction => return None,
            Remediation::ScaleUp(added_replicas) => {
                self.set_replica_count(time, actor, DEFAULT_REPLICA_COUNT + added_replicas)
            }
            Remediation::Restart => {
                self.template["metadata"]["annotations"][RESTARTED_AT_ANNOTATION] = json!(time);
                let patch =
                    json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_AT_ANNOTATION: time}}}}});
                self.record_patch(time, actor, "?fieldManager=kubectl-rollout", patch)
            }
            Remediation::Rollback => {
                self.template = self.template_before_release.clone();
                let patch = json!([
                    {"op": "replace", "path": "/spec/template", "value": self.template},
                    {"op": "replace", "path": "/metadata/annotations", "value": {}},
                ]);
                self.record_patch(time, actor, "", patch)
            }
            Remediation::RaiseMemoryLimit => {
                let resources = json!({"limits": {"memory": self.format_raised_memory_limit()}});
                self.memory_mib += 128;
                self.set_container_field(time, actor, "resources", resources)
            }
        })
    }

    fn set_container_field(&mut self, time: Time, actor: &str, field: &str, value: Value) -> AuditEvent {
        let patch = json!({"spec": {"template": {"spec": {"containers": [{"name": "app", field: value}]}}}});
        self.template["spec"]["containers"][0][field] = value;
        self.record_patch(time, actor, "?fieldManager=kubectl-set", patch)
    }

    fn set_replica_count(&mut self, time: Time, actor: &str, replicas: u32) -> AuditEvent {
        self.replicas = replicas;
        let spec = json!({"replicas": replicas});
        let mut event = self.record_patch(time, actor, "/scale", json!({"spec": spec}));
        event.0["objectRef"]["subresource"] = "scale".into();
        event.0["responseObject"] =
            json!({"kind": "Scale", "apiVersion": "autoscaling/v1", "metadata": self.build_metadata(), "spec": spec});
        event
    }

    /// Increments the generation and returns the audit event of a patch with `request_body`.
    fn record_patch(&mut self, time: Time, actor: &str, uri_suffix: &str, request_body: Value) -> AuditEvent {
        self.generation += 1;
        let Self { namespace, name, generation, .. } = &*self;
        let uri = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}{uri_suffix}");
        let object_reference =
            json!({"resource": "deployments", "namespace": namespace, "name": name, "apiGroup": "apps"});
        let mut event = build_audit_event(
            &format!("{namespace}-{name}-{generation}"),
            time,
            actor,
            "patch",
            &uri,
            object_reference,
        );
        event.0["level"] = "RequestResponse".into();
        event.0["requestObject"] = request_body;
        event.0["responseObject"] = self.build_object();
        event
    }

    fn build_metadata(&self) -> Value {
        json!({"name": self.name, "namespace": self.namespace, "generation": self.generation})
    }

    fn build_object(&self) -> Value {
        let selector = json!({"matchLabels": {"app": self.name}});
        let spec = json!({"replicas": self.replicas, "selector": selector, "template": self.template});
        json!({"kind": "Deployment", "apiVersion": "apps/v1", "metadata": self.build_metadata(), "spec": spec})
    }
}

/// Builds the event of a lease renewal, which shows that the audit log covers intervals without other activity.
pub fn build_heartbeat_event(time: Time) -> AuditEvent {
    let uri = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node-1";
    let lease = json!({"resource": "leases", "namespace": "kube-node-lease", "name": "node-1"});
    build_audit_event(&format!("lease-{}", time.timestamp()), time, "system:node:node-1", "update", uri, lease)
}

fn build_audit_event(id: &str, time: Time, actor: &str, verb: &str, uri: &str, object_reference: Value) -> AuditEvent {
    AuditEvent(json!({
        "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata", "auditID": format!("synthetic-{id}"),
        "stage": "ResponseComplete", "requestURI": uri, "verb": verb, "user": {"username": actor},
        "objectRef": object_reference, "responseStatus": {"code": 200}, "requestReceivedTimestamp": time, "stageTimestamp": time,
        "sourceIPs": ["10.0.0.1"], "userAgent": "synthetic",
    }))
}
