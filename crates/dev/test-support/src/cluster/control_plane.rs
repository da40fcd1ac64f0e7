//! Starts the processes of a test cluster.
//!
//! Every process has the cluster's directory as its working directory, and its file arguments are relative to it.

use std::path::Path;
use std::process::Command;

use super::credentials;
use super::kubectl::create_kubectl_command;
use crate::{ChildProcess, CommandRunExt, create_tool_command, reserve_address, resolve_project_path};

const NODE_NAMES: [&str; 3] = ["node-1", "node-2", "node-3"];
pub const AUDIT_LOG_FILE: &str = "audit.jsonl";

#[derive(Debug)]
pub struct ControlPlane {
    url: String,
    api_server: ChildProcess,
    _other_processes: [ChildProcess; 4],
}

impl ControlPlane {
    /// Starts etcd, the API server, the controller manager, the scheduler and the simulated nodes in `directory`.
    pub fn start(directory: &Path, audit_policy: &Path) -> Self {
        let [api_address, etcd_client_address, etcd_peer_address] = [(); 3].map(|()| reserve_address());
        let url = format!("https://{api_address}");
        credentials::create_credentials(directory, &url, &NODE_NAMES);
        let build_command = |command_line: &str| -> Command {
            let mut arguments = command_line.split_whitespace();
            let mut command =
                create_tool_command(arguments.next().expect("the command line should start with a program name"));
            command.args(arguments).current_dir(directory);
            command
        };

        let etcd = ChildProcess::start(build_command(&format!(
            "etcd --data-dir etcd --listen-client-urls http://{etcd_client_address} --advertise-client-urls http://{etcd_client_address}
             --listen-peer-urls http://{etcd_peer_address} --initial-advertise-peer-urls http://{etcd_peer_address}
             --initial-cluster default=http://{etcd_peer_address}"
        )));
        let mut api_server = build_command(&format!(
            "kube-apiserver --etcd-servers http://{etcd_client_address} --bind-address 127.0.0.1 --secure-port {port}
             --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16
             --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv
             --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction
             --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc
             --service-account-key-file service-accounts.key --service-account-signing-key-file service-accounts.key
             --audit-log-path {AUDIT_LOG_FILE} --audit-log-maxsize 1000 --audit-policy-file",
            port = api_address.port()
        ));
        api_server.arg(audit_policy);
        let mut api_server = ChildProcess::start(api_server);
        wait_until_ready(&mut api_server, directory);

        let controllers = ChildProcess::start(build_command(
            "kube-controller-manager --kubeconfig controller-manager.kubeconfig --secure-port 0 --leader-elect=false
             --use-service-account-credentials --service-account-private-key-file service-accounts.key
             --root-ca-file ca.crt --flex-volume-plugin-dir flex --kube-api-qps 200 --kube-api-burst 400",
        ));
        let scheduler = ChildProcess::start(build_command(
            "kube-scheduler --kubeconfig scheduler.kubeconfig --secure-port 0 --leader-elect=false",
        ));
        let mut node_command = build_command("python3 -B");
        node_command.arg(resolve_project_path("lab/node.py")).args([".", &url]).args(NODE_NAMES);
        Self { url, api_server, _other_processes: [ChildProcess::start(node_command), scheduler, controllers, etcd] }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn stop_api_server(&mut self) {
        self.api_server.kill();
    }

    pub fn start_api_server(&mut self, directory: &Path) {
        self.api_server.restart();
        wait_until_ready(&mut self.api_server, directory);
    }
}

fn wait_until_ready(api_server: &mut ChildProcess, directory: &Path) {
    let mut probe = create_kubectl_command(directory, "admin");
    probe.args("get --raw /readyz --request-timeout 5s".split_whitespace());
    api_server.wait_until("the API server to be ready", || probe.try_run().is_ok());
}
