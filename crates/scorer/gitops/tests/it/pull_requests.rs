//! Tests classifying saved pull requests without a clone.

use serde_json::{Value, json};
use understudy_core::evidence::EvidenceLocation;
use understudy_gitops::{ForgeRecord, ReadOutput, read_actions};

use crate::support::{NO_ACTIONS, format_actions, parse_config, parse_time};

const MAP_CONFIG: &str = "map = [{path = 'apps/{namespace}/{workload}'}]";
const VALUES_PATH: &str = "apps/shop/checkout/values.yaml";

pub fn parse_records(file: &str, values: &[Value]) -> Vec<(EvidenceLocation, ForgeRecord)> {
    values
        .iter()
        .map(|value| (EvidenceLocation { file: file.into(), line: 1 }, ForgeRecord::from_json(value).unwrap().unwrap()))
        .collect()
}

fn read_pull_requests(config_toml: &str, values: &[Value]) -> ReadOutput {
    read_actions(&[], parse_records("prs.json", values), &parse_config(config_toml)).unwrap()
}

fn read_formatted_actions(config_toml: &str, values: &[Value]) -> Vec<String> {
    format_actions(&read_pull_requests(config_toml, values).findings.actions)
}

fn build_gh_pull_request(title: &str, path: &str) -> Value {
    json!({"number": 7, "title": title, "state": "MERGED", "createdAt": parse_time("02:15"), "mergedAt": parse_time("02:19"),
           "mergeCommit": {"oid": "abc"}, "baseRefName": "main", "files": [{"path": path, "additions": 1, "deletions": 1}]})
}

fn build_rest_api_records(number: u32, path: &str, patch: &str) -> [Value; 2] {
    let pull_request = json!({"number": number, "state": "closed", "created_at": parse_time("02:00"), "merged_at": parse_time(&format!("02:{number}")),
                      "merge_commit_sha": format!("m{number}"), "head": {"sha": format!("h{number}")}});
    let url = format!("https://api.example/contents/{path}?ref=h{number}");
    [pull_request, json!({"filename": path, "status": "modified", "additions": 1, "patch": patch, "contents_url": url})]
}

#[test]
fn file_list_without_diffs_classifies_only_reverts() {
    assert_eq!(
        read_formatted_actions(MAP_CONFIG, &[build_gh_pull_request("Revert \"Bump checkout\"", VALUES_PATH)]),
        ["rollback shop/checkout inferred"]
    );
    assert_eq!(
        read_formatted_actions(MAP_CONFIG, &[build_gh_pull_request("Scale checkout to 5", VALUES_PATH)]),
        ["unclear shop/checkout"]
    );
    assert_eq!(
        read_formatted_actions("", &[build_gh_pull_request("Revert \"Bump checkout\"", VALUES_PATH)]),
        ["unclear anywhere"]
    );
    assert_eq!(
        read_formatted_actions(MAP_CONFIG, &[build_gh_pull_request("Fix a typo", "apps/shop/checkout/README.md")]),
        NO_ACTIONS
    );
    assert!(
        read_pull_requests(MAP_CONFIG, &[build_gh_pull_request("Scale", VALUES_PATH)]).warnings[0]
            .1
            .contains("add the clone")
    );
}

#[test]
fn other_environment_or_branch_is_unclear_or_ignored() {
    let build_revert = |environment: &str| {
        build_gh_pull_request("Revert it", &format!("apps/shop/checkout/overlays/{environment}/a.yaml"))
    };
    let include_config = format!("include = ['**/overlays/eu']\n{MAP_CONFIG}");
    assert_eq!(read_formatted_actions(MAP_CONFIG, &[build_revert("us")]), ["unclear shop/checkout"]);
    assert_eq!(read_formatted_actions(&include_config, &[build_revert("us")]), NO_ACTIONS);
    assert_eq!(read_formatted_actions(&include_config, &[build_revert("eu")]), ["rollback shop/checkout inferred"]);

    let mut pull_request = [build_gh_pull_request("Revert it", VALUES_PATH)];
    pull_request[0]["baseRefName"] = "staging".into();
    assert_eq!(read_formatted_actions(MAP_CONFIG, &pull_request), ["unclear shop/checkout"]);
    assert_eq!(read_formatted_actions(&format!("branch = 'main'\n{MAP_CONFIG}"), &pull_request), NO_ACTIONS);
}

#[test]
fn diff_is_classified_only_when_unambiguous() {
    for (patch, expected) in [
        (
            "@@ -1 +1 @@\n-replicaCount: 3\n+replicaCount: 5 # for the sale",
            &["scale shop/checkout (5 replicas) inferred"][..],
        ),
        ("@@ -9 +9 @@\n-  - image: a:1\n+  - image: \"a:2\"", &["set_image shop/checkout (a:2) inferred"]),
        ("@@ -9 +9 @@\n-    memory: 1Gi\n+    memory: 2Gi", &["set_resources shop/checkout inferred"]),
        ("@@ -1 +1 @@\n+# A comment\n-replicaCount: 3\n+replicaCount: '3'", &[]),
        ("@@ -4 +4 @@\n redis:\n-  replicaCount: 1\n+  replicaCount: 2", &["unclear shop/checkout"]),
        ("@@ -4 +4 @@\n data:\n-  image: hunter2\n+  image: hunter3", &["unclear shop/checkout"]),
        ("@@ -1,2 +1,2 @@n-n+lost its newlines", &["unclear shop/checkout"]),
    ] {
        assert_eq!(
            read_formatted_actions(MAP_CONFIG, &build_rest_api_records(10, VALUES_PATH, patch)),
            expected,
            "{patch}"
        );
    }
    let patch_with_metadata =
        "@@ -3,5 +3,5 @@\n metadata:\n   name: cart\n   namespace: shop\n spec:\n-  replicas: 2\n+  replicas: 4";
    assert_eq!(
        read_formatted_actions("", &build_rest_api_records(10, "cart.yaml", patch_with_metadata)),
        ["scale shop/cart (4 replicas) inferred"]
    );
}

#[test]
fn restoring_previous_tag_is_rollback() {
    let build_tag_change = |number, from: &str, to: &str| {
        build_rest_api_records(number, VALUES_PATH, &format!("@@ -2 +2 @@\n-  tag: {from}\n+  tag: {to}"))
    };
    let actual = read_formatted_actions(
        MAP_CONFIG,
        &[build_tag_change(20, "v2", "v1"), build_tag_change(10, "v1", "v2")].concat(),
    );
    assert_eq!(actual, ["set_image shop/checkout inferred", "rollback shop/checkout inferred"]);
}

#[test]
fn gitlab_diffs_are_joined_by_number_in_file_name() {
    let request = json!({"iid": 42, "state": "merged", "created_at": parse_time("02:15"), "merged_at": parse_time("02:19"),
                         "merge_commit_sha": null, "squash_commit_sha": "abc", "sha": "def"});
    let diff = json!({"old_path": VALUES_PATH, "new_path": VALUES_PATH, "diff": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-replicas: 3\n+replicas: 5"});
    let read_with_diff_file = |name| {
        let files = [("mrs.json", &request), (name, &diff)]
            .map(|(name, value)| parse_records(name, std::slice::from_ref(value)));
        read_actions(&[], files.into_iter().flatten().collect(), &parse_config(MAP_CONFIG)).unwrap()
    };
    let joined_actions = read_with_diff_file("saved/mr-42-diffs.json").findings.actions;
    assert_eq!(
        (format_actions(&joined_actions), &*joined_actions[0].id),
        (vec!["scale shop/checkout (5 replicas) inferred".into()], "abc")
    );
    let unjoined_output = read_with_diff_file("diffs.json");
    assert_eq!(format_actions(&unjoined_output.findings.actions), ["unclear anywhere"]);
    assert!(unjoined_output.warnings[0].1.contains("match no pull request"));
}

#[test]
fn unmerged_and_duplicate_pull_requests_are_ignored() {
    let closed_pull_request = json!({"number": 1, "state": "closed", "merged_at": null, "merge_commit_sha": "abc"});
    let unmerged_output =
        read_pull_requests("", &[closed_pull_request, json!({"iid": 2, "state": "closed", "title": "a"})]);
    assert!(unmerged_output.findings.actions.is_empty() && unmerged_output.warnings[0].1.contains("--state merged"));
    assert_eq!(
        read_formatted_actions(
            MAP_CONFIG,
            &[build_gh_pull_request("Revert it", VALUES_PATH), build_gh_pull_request("Revert it", VALUES_PATH)]
        )
        .len(),
        1
    );
    assert!(
        ForgeRecord::from_json(&json!({"number": 1, "title": "a", "state": "MERGED"}))
            .unwrap()
            .unwrap_err()
            .contains("mergedAt")
    );
    assert!(ForgeRecord::from_json(&json!({"number": 1, "street": "a"})).is_none());
}

#[test]
fn revert_outside_pod_template_is_not_rollback() {
    let (unclear, rollback) = ("unclear shop/cart-service", "rollback shop/cart-service inferred");
    for (file, patch, expected) in [
        ("configmap.yaml", "", unclear),
        ("cart-service-hpa.yaml", "", unclear),
        ("all.yaml", "@@ -4 +4 @@\n data:\n-  POOL: 1\n+  POOL: 9", unclear),
        ("all.yaml", "@@ -4 +4 @@\n-  maxReplicas: 2\n+  maxReplicas: 9", unclear),
        ("all.yaml", "@@ -1,2 +0 @@\n-kind: NetworkPolicy\n-spec: {}", unclear),
        ("all.yaml", "@@ -9 +9 @@\n-          value: a\n+          value: b", rollback),
        ("cart-service.yaml", "", rollback),
    ] {
        let mut pull_request = build_gh_pull_request("Revert it", &format!("apps/shop/cart-service/{file}"));
        pull_request["files"][0]["patch"] = patch.into();
        assert_eq!(read_formatted_actions(MAP_CONFIG, &[pull_request]), [expected], "{file} {patch}");
    }
}
