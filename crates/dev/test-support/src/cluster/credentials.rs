//! Generates new keys, tokens and kubeconfigs for each test cluster.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{CommandRunExt, create_tool_command, write_file};

/// The kubeconfig name, Kubernetes username and group of each user.
const USERS: [(&str, &str, &str); 6] = [
    ("admin", "admin", "system:masters"),
    ("alice", "alice@example.com", "sre"),
    ("bob", "bob@example.com", "sre"),
    ("carol", "carol@example.com", "dev"),
    ("controller-manager", "system:kube-controller-manager", "control-plane"),
    ("scheduler", "system:kube-scheduler", "control-plane"),
];

/// Writes the CA, the serving certificate, the service account key, `tokens.csv` and a kubeconfig for each of `USERS`
/// to `directory`.
pub fn create_credentials(directory: &Path, server_url: &str, node_names: &[&str]) {
    let run_openssl = |arguments: &str| {
        create_tool_command("openssl").current_dir(directory).args(arguments.split_whitespace()).run()
    };
    let request_arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30";
    run_openssl(&format!(
        "{request_arguments} -subj /CN=lab-ca -keyout ca.key -out ca.crt -addext keyUsage=critical,keyCertSign"
    ));
    run_openssl(&format!(
        "{request_arguments} -subj /CN=kube-apiserver -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth"
    ));
    run_openssl("genrsa -out service-accounts.key 2048");

    let mut tokens = String::new();
    let mut issue_token = |username: &str, group: &str| {
        let token = run_openssl("rand -hex 16").trim().to_owned();
        tokens += &format!("{token},{username},{username},{group}\n");
        token
    };
    for (name, username, group) in USERS {
        write_kubeconfig(directory, name, server_url, &issue_token(username, group));
    }
    for node in node_names {
        issue_token(&format!("system:node:{node}"), "system:nodes");
    }
    write_file(directory.join("tokens.csv"), tokens);
}

pub fn get_kubeconfig_path(directory: &Path, name: &str) -> PathBuf {
    directory.join(format!("{name}.kubeconfig"))
}

pub fn write_kubeconfig(directory: &Path, name: &str, server_url: &str, token: &str) -> PathBuf {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": server_url, "certificate-authority": directory.join("ca.crt")}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
    });
    write_file(get_kubeconfig_path(directory, name), config.to_string())
}
