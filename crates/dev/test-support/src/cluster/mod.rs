//! A real Kubernetes control plane with audit logging. No containers run: `lab/node.py` simulates the kubelets.
//!
//! The users are `admin`; the on-call engineers `alice` and `bob`, who may edit workloads, cordon nodes and
//! impersonate; and `carol`, who has read-only access. `lab/rbac.yaml` also creates service accounts for Argo CD, Flux,
//! KEDA, Reloader and a CI pipeline.

mod control_plane;
mod credentials;
mod kubectl;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use chrono::Utc;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use self::control_plane::ControlPlane;
use self::kubectl::create_kubectl_command;
use crate::time::is_after;
use crate::{
    CommandRunExt, create_tool_command, read_json_lines, read_text, resolve_project_path, wait_until, write_file,
};

#[derive(Debug)]
pub struct Cluster {
    // Fields drop in declaration order, so the processes stop before their directory is removed.
    control_plane: ControlPlane,
    directory: TempDir,
}

/// The failure that a simulated kubelet reports for a pod. `lab/node.py` reads the lowercased variant name.
#[derive(Debug, Clone, Copy)]
pub enum PodFault {
    Crash,
    Oom,
    Unready,
}

impl Cluster {
    /// Starts a cluster with the nodes `node-1` to `node-3` and the policy `lab/audit-policy.yaml`. This takes about
    /// ten seconds.
    pub fn start() -> Self {
        Self::with_audit_policy(&resolve_project_path("lab/audit-policy.yaml"))
    }

    /// Starts a cluster like [`Cluster::start`], with the audit policy file at `policy`.
    pub fn with_audit_policy(policy: &Path) -> Self {
        let directory = tempdir().expect("failed to create a temporary directory");
        write_file(directory.path().join("faults.json"), "[]");
        write_file(directory.path().join("logs.json"), "[]");
        let cluster = Self { control_plane: ControlPlane::start(directory.path(), policy), directory };
        cluster.apply_manifests(&read_text(resolve_project_path("lab/rbac.yaml")));
        let try_kubectl = |user, command_line: &str| {
            cluster.create_kubectl_command(user).args(command_line.split_whitespace()).try_run().ok()
        };
        wait_until("the controllers to initialize and every node to be schedulable", || {
            try_kubectl("admin", "get nodes -o jsonpath={.items[*].kind}{..taints}").as_deref()
                == Some("Node Node Node")
                && try_kubectl("admin", "get serviceaccount default").is_some()
                && try_kubectl("alice", "auth can-i patch deployments").is_some()
        });
        cluster
    }

    /// Returns the cluster's temporary directory, in which a test may also store its own files.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn get_kubeconfig_path(&self, user: &str) -> PathBuf {
        credentials::get_kubeconfig_path(self.directory(), user)
    }

    /// Writes a kubeconfig with a real token for an existing service account, and returns its path. Afterwards,
    /// `NAMESPACE.NAME` is a valid `user` for the other methods.
    pub fn create_service_account_kubeconfig(&self, namespace: &str, name: &str) -> PathBuf {
        let token = self.run_kubectl("admin", &format!("-n {namespace} create token {name}"));
        let server_url = self.control_plane.url();
        credentials::write_kubeconfig(self.directory(), &format!("{namespace}.{name}"), server_url, token.trim())
    }

    /// Runs kubectl as `user` and returns its standard output. `arguments` is split at whitespace, without quoting.
    #[track_caller]
    pub fn run_kubectl(&self, user: &str, arguments: &str) -> String {
        self.create_kubectl_command(user).args(arguments.split_whitespace()).run()
    }

    pub fn create_kubectl_command(&self, user: &str) -> Command {
        create_kubectl_command(self.directory(), user)
    }

    pub fn create_helm_command(&self, user: &str) -> Command {
        let mut command = create_tool_command("helm");
        command.env("KUBECONFIG", self.get_kubeconfig_path(user)).env("HOME", self.directory());
        command
    }

    /// Runs `kubectl get ARGUMENTS -o json` as `admin` and parses the output.
    #[track_caller]
    pub fn get_resource(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run_kubectl("admin", &format!("get {arguments} -o json")))
            .expect("kubectl should print JSON")
    }

    /// Applies `manifests`, in YAML or JSON, as `admin`.
    #[track_caller]
    pub fn apply_manifests(&self, manifests: &str) {
        self.create_kubectl_command("admin")
            .args(["apply", "--validate=false", "-f", "-"])
            .set_stdin_text(manifests)
            .run();
    }

    /// Creates `namespace` and a Deployment labelled `app=NAME`, whose container `app` runs the image `acme/NAME:1`.
    #[track_caller]
    pub fn create_deployment(&self, namespace: &str, name: &str, replicas: u32) {
        let labels = json!({"app": name});
        let containers = json!([{"name": "app", "image": format!("acme/{name}:1")}]);
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name},
            "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
        });
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        self.apply_manifests(&format!("{namespace}\n{deployment}"));
    }

    /// Waits up to three minutes for the rollout of `workload`, which has the form `deployment/web`.
    #[track_caller]
    pub fn wait_for_rollout(&self, namespace: &str, workload: &str) {
        self.run_kubectl("admin", &format!("-n {namespace} rollout status {workload} --timeout 3m"));
    }

    /// Injects `fault` into all current and future pods whose image matches `glob`.
    pub fn inject_image_fault(&self, glob: &str, fault: PodFault) {
        self.add_rule("faults.json", json!(["image", glob, format!("{fault:?}").to_lowercase()]));
    }

    /// Injects `fault` into the pods whose `NAMESPACE/NAME` matches `glob`, such as `shop/web-*`.
    pub fn inject_pod_fault(&self, glob: &str, fault: PodFault) {
        self.add_rule("faults.json", json!(["pod", glob, format!("{fault:?}").to_lowercase()]));
    }

    /// Makes the node `name` report that it is not ready.
    pub fn inject_node_fault(&self, name: &str) {
        self.add_rule("faults.json", json!(["node", name, "notready"]));
    }

    /// Sets the output of `kubectl logs` to `text` for the pods that match `pod_glob`, such as `shop/web-*`.
    pub fn set_logs(&self, pod_glob: &str, text: &str) {
        self.add_rule("logs.json", json!({"pods": pod_glob, "previous": false, "text": text}));
    }

    /// Sets the output of `kubectl logs --previous` to `text` for the pods that match `pod_glob`.
    pub fn set_previous_logs(&self, pod_glob: &str, text: &str) {
        self.add_rule("logs.json", json!({"pods": pod_glob, "previous": true, "text": text}));
    }

    pub fn stop_api_server(&mut self) {
        self.control_plane.stop_api_server();
    }

    /// Restarts the API server with the same port and data, and waits until it is ready.
    pub fn start_api_server(&mut self) {
        self.control_plane.start_api_server(self.directory.path());
    }

    pub fn get_audit_log_path(&self) -> PathBuf {
        self.directory().join(control_plane::AUDIT_LOG_FILE)
    }

    /// Waits until the audit log has an entry later than the time of this call, so that it covers all earlier requests.
    pub fn wait_for_audit_entry(&self) {
        let now = Utc::now();
        let is_later = |event: &Value| is_after(&event["requestReceivedTimestamp"], now);
        wait_until("an audit entry", || read_json_lines(self.get_audit_log_path()).last().is_some_and(is_later));
    }

    /// Returns the audit events, at every stage, for `username`, such as `system:serviceaccount:NAMESPACE:NAME`.
    pub fn read_audit_events(&self, username: &str) -> Vec<Value> {
        read_json_lines(self.get_audit_log_path())
            .into_iter()
            .filter(|event| event["user"]["username"] == username)
            .collect()
    }

    /// Prepends `rule` to the JSON array in `file_name`, which `lab/node.py` reads.
    fn add_rule(&self, file_name: &str, rule: Value) {
        // Scenarios may run on separate threads, so the read-modify-write needs a lock.
        static RULES_LOCK: Mutex<()> = Mutex::new(());
        let _guard = RULES_LOCK.lock();
        let path = self.directory().join(file_name);
        let mut rules: Vec<_> =
            serde_json::from_str(&read_text(&path)).expect("the rule file should hold a JSON array");
        rules.insert(0, rule);
        write_file(path, Value::Array(rules).to_string());
    }
}
