//! Tests combining saved pull requests with an audit log.

use serde_json::{Value, json};
use understudy_test_support::Time;

use crate::fixture::{
    ScorerFixture, build_read_only_audit_log, build_record, build_restart_audit_log, build_restart_proposal,
    compute_time, get_column,
};

const ARGO_CD_USER: &str = "system:serviceaccount:argocd:argocd-application-controller";

/// Returns a pull request in `gh pr list` format that was merged three minutes after the start of `incident`.
fn build_pull_request(incident: u64, opened_at: Time) -> Value {
    json!({
        "number": incident, "title": "Restart web", "createdAt": opened_at, "mergedAt": compute_time(incident, 3),
        "mergeCommit": {"oid": format!("commit-{incident}")}, "files": [{"path": "apps/shop/web/values.yaml"}],
    })
}

#[test]
fn pull_request_classifies_its_sync_and_is_ignored_without_sync() {
    let fixture = ScorerFixture::new();
    fixture.write_json_lines(
        "shadow.jsonl",
        [
            build_record(1, build_restart_proposal()),
            build_record(2, build_restart_proposal()),
            build_record(3, build_restart_proposal()),
        ],
    );
    fixture.write_json_lines(
        "audit.log",
        [
            build_restart_audit_log(ARGO_CD_USER, 1),
            build_restart_audit_log(ARGO_CD_USER, 2),
            build_read_only_audit_log(3),
        ]
        .concat(),
    );
    fixture.write_file("understudy.toml", "[[gitops.map]]\npath = 'apps/{namespace}/{workload}'");
    let pull_requests = [
        build_pull_request(1, compute_time(1, 1)),
        build_pull_request(2, compute_time(1, 30)),
        build_pull_request(3, compute_time(3, 1)),
    ];
    fixture.write_file("prs.json", serde_json::to_string_pretty(&pull_requests).unwrap());

    let rows = fixture.run_score("--evidence prs.json --config understudy.toml");
    assert_eq!(get_column(&rows, "verdict"), ["agree", "unscored", "overeager"]);
    assert_eq!(rows[1]["why"], "confounded");
}
