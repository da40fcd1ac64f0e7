//! Compares the scorer's own kustomize implementation with the real kustomize that is built into `kubectl`.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};
use understudy_test_support::{CommandRunExt, create_tool_command, create_workspace_command};

const COMMIT_COUNT: usize = 80;

fn build_pod_template(container: Value) -> Value {
    json!({"spec": {"containers": [container]}})
}

/// The parameters that determine the repository's files. Each commit changes one of them.
type RepositoryParameters = [u32; 11];

fn build_repository_files(parameters: RepositoryParameters) -> [(&'static str, Value); 6] {
    let [
        base_replicas,
        tag,
        base_image_rule,
        overlay_image_rule,
        overlay_replicas,
        memory,
        patched_replicas,
        patched_image,
        restart_timestamp,
        component,
        max_replicas,
    ] = parameters;
    let list_if_nonzero =
        |parameter: u32, value: Value| (parameter > 0).then_some(value).into_iter().collect::<Value>();
    let build_deployment = |name: &str| {
        let container = json!({"name": "app", "image": format!("registry:5000/{name}:v{tag}")});
        let metadata = json!({"name": name, "labels": {"app": name}});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": base_replicas + 1, "template": build_pod_template(container)}})
    };
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "load"},
        "spec": {"maxReplicas": max_replicas + 5, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "cart"}},
    });
    let build_patch =
        |spec: Value| json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
    let limits = json!({"name": "app", "resources": {"limits": {"memory": format!("{}Gi", memory + 1)}}});
    let build_replace_patch =
        |path: &str, value: Value| json!([{"op": "replace", "path": path, "value": value}]).to_string();
    let patches = [
        Some(json!({"path": "memory.yaml"})),
        (patched_replicas > 0).then(|| json!({"target": {"labelSelector": "app=cart"}, "patch": build_replace_patch("/spec/replicas", (patched_replicas + 20).into())})),
        (patched_image > 0).then(|| {
            let image = build_replace_patch("/spec/template/spec/containers/0/image", format!("mirror/web:p{patched_image}").into());
            json!({"target": {"kind": "Deployment", "name": "w.b"}, "patch": image})
        }),
    ];
    let overlay = json!({
        "namespace": "shop", "namePrefix": "eu-", "resources": ["../base"], "patches": patches.iter().flatten().collect::<Vec<_>>(),
        "components": list_if_nonzero(component, "../slow".into()),
        "replicas": list_if_nonzero(overlay_replicas, json!({"name": "web", "count": overlay_replicas + 10})),
        "images": list_if_nonzero(overlay_image_rule, json!({"name": "mirror/web", "newTag": format!("o{overlay_image_rule}")})),
        "commonAnnotations": {"restartedAt": format!("time-{restart_timestamp}")},
    });
    let image_override =
        json!({"name": "registry:5000/web", "newName": "mirror/web", "digest": format!("sha256:{base_image_rule}")});
    let min_ready_patch = build_patch(json!({"minReadySeconds": 30})).to_string();
    [
        (
            "base/all.yaml",
            json!({"apiVersion": "v1", "kind": "List", "items": [build_deployment("web"), build_deployment("cart")]}),
        ),
        ("base/load.yaml", autoscaler),
        (
            "base/kustomization.yaml",
            json!({"resources": ["all.yaml", "load.yaml"], "images": list_if_nonzero(base_image_rule, image_override)}),
        ),
        (
            "slow/kustomization.yaml",
            json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": [{"patch": min_ready_patch}]}),
        ),
        ("live/memory.yaml", build_patch(json!({"template": build_pod_template(limits)}))),
        ("live/kustomization.yaml", overlay),
    ]
}

fn run_git(repository: &Path, arguments: &[&str], minute: usize) {
    let date = format!("{} +0000", 1_800_000_000 + 60 * minute);
    let mut command = create_tool_command("git");
    command
        .current_dir(repository)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_COMMITTER_DATE", &date)
        .env("GIT_AUTHOR_DATE", &date);
    command.args(["-c", "user.name=alice", "-c", "user.email=alice@example.com"]).args(arguments).run();
}

/// Returns the output of `scorer actions` for `repository`, without the commit-specific fields `id` and `origin`.
fn read_repository_actions(repository: &Path) -> Vec<Value> {
    let lines = create_workspace_command("scorer").arg("actions").arg(repository).run();
    let mut actions: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    actions
        .iter_mut()
        .for_each(|action| action.as_object_mut().unwrap().retain(|key, _| key != "id" && key != "origin"));
    actions
}

#[test]
#[ignore = "run by cargo xtask lab gitops"]
fn kustomization_history_yields_same_actions_as_kustomize_output() {
    let (source_repository, rendered_repository) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let repositories = [source_repository.path(), rendered_repository.path()];
    repositories.iter().for_each(|repository| run_git(repository, &["init"], 0));
    let (mut rng, mut parameters) = (Rng::with_seed(1), RepositoryParameters::default());
    for minute in 0..COMMIT_COUNT {
        for (path, content) in build_repository_files(parameters) {
            let path = source_repository.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content.to_string()).unwrap();
        }
        fs::write(
            rendered_repository.path().join("all.yaml"),
            create_tool_command("kubectl").arg("kustomize").arg(source_repository.path().join("live")).run(),
        )
        .unwrap();
        for repository in repositories {
            run_git(repository, &["add", "."], minute);
            run_git(repository, &["commit", "--allow-empty", "-m", "A change"], minute);
        }
        let index = rng.usize(..parameters.len());
        let parameter = &mut parameters[index];
        *parameter = (*parameter + rng.u32(1..3)) % 3;
    }
    let [actual, expected] = repositories.map(read_repository_actions);
    actual.iter().zip(&expected).for_each(|(actual, expected)| assert_eq!(actual, expected));
    assert_eq!(actual.len(), expected.len());
    for kind in ["scale", "set_image", "set_resources", "rollback", "rollout_restart", "edit"] {
        assert!(actual.iter().any(|action| action["kind"] == kind), "the generated history has no {kind} action");
    }
}
