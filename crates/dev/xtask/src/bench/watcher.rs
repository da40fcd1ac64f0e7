//! Measures the watcher's memory use in a large cluster.
//!
//! A real control plane with this many pods does not fit on a small machine, so a mock API server serves the lists.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use understudy_test_support::{Runner, read_text, write_anonymous_kubeconfig};

use super::context::BenchContext;
use super::measurement::{format_thousands, read_resident_mib};
use super::result_row::ResultRow;

/// The number of objects of each resource type per workload.
const OBJECTS_PER_WORKLOAD: [(&str, usize); 8] = [
    ("deployments", 1),
    ("replicasets", 5),
    ("pods", 3),
    ("configmaps", 2),
    ("horizontalpodautoscalers", 1),
    ("services", 1),
    ("ingresses", 1),
    ("networkpolicies", 1),
];

pub fn measure_memory(context: &BenchContext) -> Result<Vec<ResultRow>> {
    let (workload_count, listener) = (context.scale_size(5000), TcpListener::bind("127.0.0.1:0")?);
    let kubeconfig = write_anonymous_kubeconfig(&format!("http://{}", listener.local_addr()?), context.directory);
    thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|connection| drop(thread::spawn(move || serve_api_requests(connection, workload_count))))
    });

    let mut serve_command = context.binaries.create_command("runner");
    serve_command.args(["serve", "--kubeconfig"]).arg(kubeconfig);
    let mut runner = Runner::start_with_command(serve_command, &context.directory.join("data"));
    runner.wait_for_watcher();
    let pid = runner.process.id();
    let status = read_text(format!("/proc/{pid}/status"));
    let peak_memory = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:")
        .nth(1)
        .context("the process status has no VmHWM field")?;
    let peak_memory = peak_memory.parse::<f64>()? / 1024.0;
    Ok(vec![ResultRow {
        label: format!(
            "Watching {} workloads, each with 5 revisions, 3 pods, 2 ConfigMaps, an HPA, a Service, an Ingress and a policy",
            format_thousands(workload_count)
        ),
        measured: format!("{:.0} MiB, {peak_memory:.0} at the peak", read_resident_mib(pid)?),
        baseline: String::new(),
        target: "Under 100 MiB".into(),
        is_target_met: peak_memory < 100.0,
    }])
}

/// Serves paginated list responses on `connection`. Watch requests stay open and receive no events.
fn serve_api_requests(mut connection: TcpStream, workload_count: usize) -> io::Result<()> {
    for line in BufReader::new(connection.try_clone()?).lines() {
        let line = line?;
        let Some((path, query)) = line
            .strip_prefix("GET ")
            .map(|request_target| request_target.split_once('?').unwrap_or((request_target, "")))
        else {
            continue;
        };
        if query.contains("watch=true") {
            connection.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
            continue;
        }
        let parse_query_number =
            |key| query.split(['&', ' ']).find_map(|pair| pair.strip_prefix(key)?.parse().ok()).unwrap_or(0);
        let (resource, objects_per_workload) =
            OBJECTS_PER_WORKLOAD.into_iter().find(|(resource, _)| path.ends_with(resource)).unwrap_or_default();
        let (start, total_count) = (parse_query_number("continue="), workload_count * objects_per_workload);
        let end = total_count.min(start + parse_query_number("limit="));
        let items: Vec<_> = (start..end)
            .map(|index| build_object(resource, index / objects_per_workload, index % objects_per_workload))
            .collect();
        let continue_token = if end < total_count { end.to_string() } else { String::new() };
        let page =
            json!({"metadata": {"resourceVersion": "1", "continue": continue_token}, "items": items}).to_string();
        connection.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{page}", page.len()).as_bytes())?;
    }
    Ok(())
}

fn build_object(resource: &str, workload_index: usize, object_index: usize) -> Value {
    let name = format!("payments-worker-{workload_index}");
    let build_owner_references =
        |kind, name: &str| json!([{"kind": kind, "name": name, "uid": name, "controller": true}]);
    let (object_name, mut object) = match resource {
        "deployments" => (name.clone(), json!({"spec": {"replicas": 3, "template": build_pod_template(&name, 4)}})),
        "replicasets" => {
            let annotations = json!({"deployment.kubernetes.io/revision": (object_index + 1).to_string()});
            let metadata =
                json!({"ownerReferences": build_owner_references("Deployment", &name), "annotations": annotations});
            let spec = json!({"replicas": if object_index == 4 { 3 } else { 0 }, "template": build_pod_template(&name, object_index)});
            (format!("{name}-{object_index}"), json!({"metadata": metadata, "spec": spec}))
        }
        "pods" => {
            let metadata = json!({"ownerReferences": build_owner_references("ReplicaSet", &format!("{name}-4"))});
            (
                format!("{name}-4-{object_index}"),
                json!({"metadata": metadata, "spec": build_pod_template(&name, 4)["spec"]}),
            )
        }
        "configmaps" => {
            let data: Value = (0..10).map(|key| (format!("SETTING_NUMBER_{key}"), "x".repeat(200))).collect();
            (format!("{name}-config-{object_index}"), json!({"data": data}))
        }
        "services" => {
            let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
            (name.clone(), json!({"spec": {"selector": {"app": name}, "ports": ports, "clusterIP": "10.0.0.1"}}))
        }
        "ingresses" => {
            let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": name, "port": {"number": 80}}}});
            (name.clone(), json!({"spec": {"rules": [{"host": "example.com", "http": {"paths": [path]}}]}}))
        }
        "networkpolicies" => {
            let rules = json!([{"from": [{"podSelector": {}}], "ports": [{"port": 8080}]}]);
            (name.clone(), json!({"spec": {"podSelector": {"matchLabels": {"app": name}}, "ingress": rules}}))
        }
        _ => {
            (name.clone(), json!({"spec": {"maxReplicas": 9, "scaleTargetRef": {"kind": "Deployment", "name": name}}}))
        }
    };
    let build_managed_fields_entry =
        |name| json!({"manager": name, "operation": "Update", "time": "2027-01-02T00:00:00Z"});
    let metadata = &mut object["metadata"];
    (metadata["name"], metadata["uid"]) = (object_name.clone().into(), object_name.into());
    metadata["namespace"] = format!("team-{}", workload_index / 50).into();
    metadata["managedFields"] = json!([
        build_managed_fields_entry("helm"),
        build_managed_fields_entry("kubectl-rollout"),
        build_managed_fields_entry("argocd-controller")
    ]);
    object
}

/// Builds a pod template with an application container and a sidecar, each with 12 environment variables, probes and
/// resource limits.
fn build_pod_template(name: &str, revision: usize) -> Value {
    let container = |container: &str| {
        let env: Vec<_> = (0..12)
            .map(|index| json!({"name": format!("SETTING_NUMBER_{index}"), "value": format!("{name}-{index}")}))
            .collect();
        let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}, "initialDelaySeconds": 5});
        json!({
            "name": container, "image": format!("registry.example.com/acme/{name}-{container}:1.{revision}.0"), "env": env,
            "envFrom": [{"configMapRef": {"name": format!("{name}-config-0")}}], "ports": [{"containerPort": 8080}],
            "livenessProbe": probe, "readinessProbe": probe, "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
            "resources": {"limits": {"memory": "512Mi"}, "requests": {"cpu": "100m", "memory": "256Mi"}},
        })
    };
    let volume = json!({"name": "config", "configMap": {"name": format!("{name}-config-1")}});
    let labels = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/instance": name});
    json!({"metadata": {"labels": labels}, "spec": {"containers": [container("app"), container("proxy")], "volumes": [volume]}})
}
