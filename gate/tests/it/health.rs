//! Tests the gate's health check.

use understudy_test_support::Gate;

#[test]
fn health_check_fails_after_data_directory_is_deleted() {
    let directory = tempfile::tempdir().unwrap();
    let config = "gate.tools.read = { description = 'Read a file', file = { root = '.', operation = 'read' } }";
    let gate = Gate::start(directory.path(), config);
    let get_statuses = || ["/healthz", "/readyz"].map(|path| gate.send_get("alice", path).status);
    assert_eq!(get_statuses(), [200; 2]);
    std::fs::remove_dir_all(directory.path()).unwrap();
    assert_eq!(get_statuses(), [503; 2]);
}
