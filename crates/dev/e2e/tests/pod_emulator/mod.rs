//! Emulates a kubelet: runs one container of a pod spec as a local process.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use understudy_test_support::{Cluster, create_workspace_command, path_to_str, write_file};

/// Builds the command, arguments and environment of the first container in `spec`, with each mount path replaced by a
/// local directory. `--listen` is removed so that the caller can set a loopback address.
pub fn build_container_command(cluster: &Cluster, namespace: &str, spec: &Value) -> Command {
    let container = &spec["containers"][0];
    let mounts: Vec<_> = (iter_array(&container["volumeMounts"]))
        .map(|mount| (expect_string(&mount["mountPath"]), prepare_volume_mount(cluster, namespace, spec, mount)))
        .collect();
    let rewrite_mount_path = |argument| match mounts.iter().find(|(path, _)| expect_string(argument).contains(path)) {
        Some((path, directory)) => expect_string(argument).replace(path, path_to_str(directory)),
        None => expect_string(argument).into(),
    };

    let mut command = create_workspace_command(expect_string(&container["command"][0]));
    command.args(
        iter_array(&container["args"]).map(rewrite_mount_path).filter(|argument| !argument.starts_with("--listen=")),
    );
    for variable in iter_array(&container["env"]) {
        let secret_reference = &variable["valueFrom"]["secretKeyRef"];
        let value = match variable["value"].as_str() {
            Some(value) => value.into(),
            None => read_secret(
                cluster,
                namespace,
                expect_string(&secret_reference["name"]),
                expect_string(&secret_reference["key"]),
            ),
        };
        command.env(expect_string(&variable["name"]), value);
    }
    if spec["automountServiceAccountToken"] != false {
        command.env(
            "KUBECONFIG",
            cluster.create_service_account_kubeconfig(namespace, expect_string(&spec["serviceAccountName"])),
        );
    }
    command
}

pub fn read_secret(cluster: &Cluster, namespace: &str, name: &str, key: &str) -> String {
    let secret = cluster.get_resource(&format!("-n {namespace} secret {name}"));
    String::from_utf8(BASE64_STANDARD.decode(expect_string(&secret["data"][key])).unwrap()).unwrap()
}

/// Returns the local directory that backs the PersistentVolumeClaim named `claim`.
pub fn get_claim_directory(cluster: &Cluster, claim: &str) -> PathBuf {
    cluster.directory().join(format!("claim-{claim}"))
}

/// Creates the local directory for `mount`, writes the files of a ConfigMap volume to it, and returns its path.
fn prepare_volume_mount(cluster: &Cluster, namespace: &str, spec: &Value, mount: &Value) -> PathBuf {
    let volume = iter_array(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
    let root = match volume["persistentVolumeClaim"]["claimName"].as_str() {
        Some(claim) => get_claim_directory(cluster, claim),
        None => cluster.directory().join(format!("volume-{}", expect_string(&volume["name"]))),
    };
    let directory = root.join(mount["subPath"].as_str().unwrap_or_default());
    fs::create_dir_all(&directory).unwrap();
    if let Some(name) = volume["configMap"]["name"].as_str() {
        for (file_name, content) in
            cluster.get_resource(&format!("-n {namespace} configmap {name}"))["data"].as_object().unwrap()
        {
            write_file(directory.join(file_name), expect_string(content));
        }
    }
    directory
}

fn iter_array(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn expect_string(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a JSON string, found {value}"))
}
