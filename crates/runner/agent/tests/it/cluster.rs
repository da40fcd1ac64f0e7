//! Tests the cluster tools against a mock API server whose objects, events and logs all contain a secret.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use understudy_agent::transcript;
use understudy_core::kubernetes::Kind;
use understudy_core::target::{ObjectRef, TargetSource};
use understudy_kube_read::{get_workload, resolve_target};
use understudy_test_support::write_anonymous_kubeconfig;
use wiremock::matchers::path;

use super::*;

pub const POD_NAME: &str = "web-7d9f8b6c5d-x2x9k";

pub async fn connect_reader(server: &MockServer) -> Option<ClusterReader> {
    connect_reader_to_url(&server.uri()).await
}

async fn connect_reader_to_url(url: &str) -> Option<ClusterReader> {
    let directory = tempfile::tempdir().unwrap();
    ClusterReader::connect(Some(&write_anonymous_kubeconfig(url, directory.path()))).await.unwrap()
}

/// Starts a mock API server with a Deployment whose second revision is crashing.
pub async fn start_api_server() -> MockServer {
    let build_template = |version: u8| {
        let env = json!([{"name": "upstream", "value": format!("s3cr3t-{version}")}]);
        let container = json!({"name": "app", "image": format!("acme/web:{version}"), "env": env, "envFrom": [{"configMapRef": {"name": "settings"}}]});
        json!({"spec": {"containers": [container]}})
    };
    let build_metadata = |name: &str, (kind, owner): (&str, &str), revision: &str| {
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "s3cr3t", "deployment.kubernetes.io/revision": revision});
        let owners = json!([{"kind": kind, "name": owner, "controller": true}]);
        json!({"name": name, "namespace": "shop", "annotations": annotations, "ownerReferences": owners})
    };
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": build_template(2)});
    let build_replica_set = |name, number: u8| json!({"metadata": build_metadata(name, ("Deployment", "web"), &number.to_string()), "spec": {"template": build_template(number)}});
    let container_statuses =
        json!([{"name": "app", "restartCount": 4, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
    let build_pod = |name, owner| json!({"metadata": build_metadata(name, ("ReplicaSet", owner), ""), "spec": build_template(2)["spec"], "status": {"containerStatuses": container_statuses}});
    let event = json!({"type": "Warning", "message": "probe of http://a:s3cr3t@b failed", "involvedObject": {"kind": "Pod", "name": POD_NAME}});
    let hpa =
        json!({"metadata": {"name": "scaler"}, "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}}});

    let server = MockServer::builder().start().await;
    for (api_prefix, resource_path, object) in [
        (
            "apis/apps/v1",
            "deployments/web",
            json!({"metadata": build_metadata("web", ("Shop", "operator"), "2"), "spec": spec}),
        ),
        (
            "apis/apps/v1",
            "replicasets",
            json!({"items": [build_replica_set("web-6c5d7d9f8b", 1), build_replica_set("web-7d9f8b6c5d", 2)]}),
        ),
        ("apis/apps/v1", "replicasets/web-7d9f8b6c5d", build_replica_set("web-7d9f8b6c5d", 2)),
        (
            "api/v1",
            "pods",
            json!({"items": [build_pod(POD_NAME, "web-7d9f8b6c5d"), build_pod("web-canary-5d-b", "web-canary-5d")]}),
        ),
        ("api/v1", &format!("pods/{POD_NAME}"), build_pod(POD_NAME, "web-7d9f8b6c5d")),
        ("api/v1", "events", json!({"items": [event]})),
        ("api/v1", "configmaps/settings", json!({"metadata": {}, "data": {"pool": "5", "smtp.password": "s3cr3t"}})),
        ("apis/autoscaling/v2", "horizontalpodautoscalers", json!({"items": [hpa]})),
        ("apis/autoscaling/v2", "horizontalpodautoscalers/scaler", hpa.clone()),
    ] {
        Mock::given(path(format!("/{api_prefix}/namespaces/shop/{resource_path}")))
            .respond_with(build_json_response(200, object))
            .mount(&server)
            .await;
    }
    let discovery = json!({"resources": [{"kind": "Pod", "name": "pods", "namespaced": true}]});
    Mock::given(path("/api/v1")).respond_with(build_json_response(200, discovery)).mount(&server).await;
    let log = (0..400).map(|number| format!("10:00:00.{number} retrying with token=s3cr3t\n")).collect::<String>()
        + "panic: no pool\n";
    let log = ResponseTemplate::new(200).set_body_string(log);
    Mock::given(path(format!("/api/v1/namespaces/shop/pods/{POD_NAME}/log"))).respond_with(log).mount(&server).await;
    server
}

#[tokio::test]
async fn run_is_read_only_and_redacts_secrets_in_requests_and_transcripts() {
    let build_get_call = |kind: &str, name: &str| ("get", json!({"kind": kind, "namespace": "shop", "name": name}));
    let get_calls = [
        build_get_call("deploy", "web"),
        build_get_call("cm", "settings"),
        build_get_call("pod", POD_NAME),
        build_get_call("Secret", "db"),
        build_get_call("pod", "../secrets/db"),
    ];
    let (api, model, data_directory) = (
        start_api_server().await,
        ScriptedServer::new([build_multi_call_response(&get_calls), build_proposal_response()]).await,
        tempfile::tempdir().unwrap(),
    );
    let mut task = build_task();
    task.alert.annotations.insert("description".into(), "cannot reach amqp://app:s3cr3t@queue".into());
    task.alert.labels.insert("api_token".into(), "s3cr3t".into());
    let record = build_agent_with_resources(
        &model.build_model_config(""),
        connect_reader(&api).await,
        Some(data_directory.path()),
    )
    .run(&task)
    .await
    .record;
    assert_proposes_rollback(&record);
    assert!(record.last_read_at.is_some() && record.proposal_target_exists == Some(true));

    let (bodies, transcripts) =
        (model.get_request_bodies().await, transcript::find_transcripts(data_directory.path(), "abc123").unwrap());
    assert_eq!(transcripts[0].record, record);
    assert!(!json!([bodies, transcripts]).to_string().contains("s3cr3t"));
    let prompt = bodies[0]["messages"][1]["content"].as_str().unwrap();
    for expected in [
        "1 pods, 1 not ready",
        "changed containers[app].image from acme/web:1 to acme/web:2",
        "changed containers[app].env[upstream].value from [redacted] to [redacted]",
        "ConfigMap settings, last changed",
        "previous run",
        "[x400] 10:00:00.399 retrying",
        "panic: no pool",
    ] {
        assert!(prompt.contains(expected), "{expected} is not in {prompt}");
    }
    let results = extract_tool_results(&bodies[1]);
    assert!(results[1].contains("pool") && results[3].contains("never read") && results[4].contains("not the name"));
    let requests = api.received_requests().await.unwrap();
    assert!(requests.iter().any(|request| request.url.path().ends_with("/configmaps/settings")));
    assert!(requests.iter().all(|request| request.method == "GET" && !request.url.as_str().contains("secrets")));
}

#[tokio::test]
async fn first_request_with_all_built_in_tools_is_within_size_limit() {
    let (empty_server, model) =
        (MockServer::builder().start().await, ScriptedServer::new([build_proposal_response()]).await);
    let config = model.build_model_config("[tools.prometheus]\nurl = 'http://127.0.0.1:1'");
    let record =
        build_agent_with_resources(&config, connect_reader(&empty_server).await, None).run(&build_task()).await.record;
    assert_eq!(record.proposal_target_exists, None, "existence is unknown if discovery also returns 404");
    assert_eq!(model.get_request_bodies().await[0]["tools"].as_array().unwrap().len(), 10);
    let byte_count = model.get_requests().await[0].body.len();
    println!("the first request has {byte_count} bytes");
    assert!(byte_count <= 8700, "{byte_count} bytes");
}

#[tokio::test]
async fn target_resolves_from_existing_pod_deleted_pod_or_hpa() {
    let api = start_api_server().await;
    let reader = connect_reader(&api).await.unwrap();
    for (label, name) in [("pod", POD_NAME), ("pod", "web-7d9f8b6c5d-gqn2z"), ("horizontalpodautoscaler", "scaler")] {
        let task = build_task_with_labels(json!({"alertname": "KubePodNotReady", "namespace": "shop", label: name}));
        let resolved_target = resolve_target(&reader, task.target.unwrap(), &task.alert.labels).await;
        assert_eq!(
            (resolved_target.target.to_string(), resolved_target.found_by, resolved_target.replicas),
            ("shop/web".into(), TargetSource::Owner, Some(2))
        );
        let related = [("ConfigMap", "settings"), ("HorizontalPodAutoscaler", "scaler"), ("Pod", POD_NAME)];
        assert!(related.iter().all(|(kind, name)| resolved_target.related.contains(&ObjectRef::new(kind, name))));
        assert!(!resolved_target.related.iter().any(|object| object.name.contains("canary")));
    }
}

#[tokio::test]
async fn api_server_failure_is_reported_to_model_and_not_treated_as_missing_target() {
    let build_raw_response = |body: String| ResponseTemplate::new(200).set_body_string(body);
    let failure_responses = [
        build_json_response(503, json!({})),
        build_json_response(403, json!({"message": "forbidden"})),
        build_json_response(200, json!([1])),
        build_raw_response("<html>".into()),
        build_raw_response(String::new()).set_delay(Duration::from_hours(1)),
    ];
    let ((_socket, closed_url), servers) = (
        faults::reserve_closed_port(),
        join_all(failure_responses.map(|response| ScriptedServer::new([response]))).await,
    );
    let runs = servers.iter().map(|api| api.0.uri()).chain([closed_url]).map(async |url| {
        let (model, reader, task) =
            (ScriptedServer::new([build_proposal_response()]).await, connect_reader_to_url(&url).await, build_task());
        let agent =
            build_agent_with_resources(&model.build_model_config("[tools]\ntimeout = '200ms'"), reader.clone(), None);
        let (reader, unresolved) = (reader.unwrap(), task.target.clone().unwrap());
        let (RunResult { record, .. }, resolved_target) =
            tokio::join!(agent.run(&task), resolve_target(&reader, unresolved, &task.alert.labels));
        assert_proposes_rollback(&record);
        assert_eq!(
            (record.proposal_target_exists, record.last_read_at, Some(resolved_target)),
            (None, None, task.target)
        );
        assert!(
            model.get_request_bodies().await[0]["messages"][1]["content"]
                .as_str()
                .unwrap()
                .contains("# workload\n> error: ")
        );
    });
    join_all(runs).await;
}

#[tokio::test]
async fn oversized_object_or_watch_event_is_rejected() {
    let api = ScriptedServer::new([ResponseTemplate::new(200).set_body_bytes(vec![b' '; 33 << 20])]).await;
    let reader = connect_reader(&api.0).await.unwrap();
    let result = get_workload(&reader, &build_task().target.unwrap().target).await;
    assert!(result.unwrap_err().to_string().contains("larger than 32 MiB"));
    let event = reader.watch_objects(Kind::Pod, None, "1").await.unwrap().next().await.unwrap();
    assert!(format!("{:#}", anyhow::Error::from(event.unwrap_err())).contains("larger than 32 MiB"));
}
