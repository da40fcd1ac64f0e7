//! Tests the documented example and ledger format compatibility.

use std::fs;
use std::path::Path;

use rusqlite::Connection;
use understudy_test_support::{
    ChildProcess, Gate, create_tool_command, create_workspace_command, read_text, reserve_address, resolve_project_path,
};

#[test]
fn documented_example_produces_documented_output() {
    let page = read_text(resolve_project_path("docs/guides/gate-tools.md"));
    let extract_code_block = |start_marker: &str| page.split(start_marker).nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(extract_code_block("```toml\n"), read_text(resolve_project_path("deploy/gate-example/understudy.toml")));

    let (directory, address) = (tempfile::tempdir().unwrap(), reserve_address());
    let binary_directory = Path::new(create_workspace_command("gate").get_program()).with_file_name("");
    let setup_script = format!(
        "PATH={}:$PATH; trap 'kill %1' EXIT; cp -r {:?} .",
        binary_directory.display(),
        resolve_project_path("deploy")
    );
    let mut bash = create_tool_command("bash");
    bash.current_dir(directory.path())
        .arg("-ec")
        .arg(format!("{setup_script}\n{}", extract_code_block("copy of deploy -->\n```sh\n")));
    bash.env("UNDERSTUDY_GATE_LISTEN", address.to_string()).env("UNDERSTUDY_GATE_URL", format!("http://{address}"));
    let mut process = ChildProcess::start(bash);
    assert!(process.wait().success());
    for expected_output in ["refused, as it should be", extract_code_block("```diff\n"), "applied: committed"] {
        assert!(process.read_log().contains(expected_output), "{}", process.read_log());
    }
    let database = Connection::open(directory.path().join("example/shop.db")).unwrap();
    let emails = database.query_one("SELECT group_concat(email) FROM customers", [], |row| row.get::<_, String>(0));
    assert_eq!(emails.unwrap(), "ada@new.example,grace@example.com");
}

#[test]
fn version_1_ledger_opens_and_newer_version_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let (sample_directory, ledger) =
        (resolve_project_path("testdata/formats/gate-v1"), directory.path().join("gate-data/ledger.sqlite"));
    fs::create_dir(directory.path().join("gate-data")).unwrap();
    Connection::open(&ledger).unwrap().execute_batch(&read_text(sample_directory.join("ledger.sql"))).unwrap();
    let config = "gate.tools.get = { description = 'A test', file = { root = '.', operation = 'read' } }";
    let mut gate = Gate::start(directory.path(), config);
    assert_eq!(
        gate.send_get("reader", "/v1/ledger").expect_success(),
        read_text(sample_directory.join("export.jsonl"))
    );
    assert!(gate.send_get("alice", "/").expect_success().contains("scale shop/web"));

    gate.process.kill();
    Connection::open(&ledger).unwrap().pragma_update(None, "user_version", 2).unwrap();
    gate.process.restart();
    assert!(!gate.process.wait().success() && gate.process.read_log().contains("from a newer release"));
}
