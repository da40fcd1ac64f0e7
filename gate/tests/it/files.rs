//! Tests the file tool.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;
use understudy_test_support::{Gate, read_text, write_file};

use crate::list_failed_checks;

const CONFIG: &str = "
    [gate.tools]
    put = { description = 'A test', mode = 'agent_review', file = { root = 'root', operation = 'write' } }
    remove = { description = 'A test', mode = 'human', file = { root = 'root', operation = 'delete' } }
    get = { description = 'A test', file = { root = 'root', operation = 'read' } }
";

#[test]
fn file_is_written_only_after_promotion_and_can_be_undone() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("root")).unwrap();
    let (gate, file) = (Gate::start(directory.path(), CONFIG), directory.path().join("root/a/b.md"));
    let put = |content: &str| gate.call_tool("put", json!({"path": "a/b.md", "content": content}), "");
    let first = put("one\n");
    assert!(!directory.path().join("root/a").exists());
    assert_eq!(gate.send_write_command("bot", "promote", &first)["status"], "applied");

    let outdated = put("two\n");
    assert_eq!(outdated["diff"]["old_state"], json!({"a/b.md": {"content": "one\n"}}));
    fs::set_permissions(write_file(&file, "by hand\n"), Permissions::from_mode(0o600)).unwrap();
    assert_eq!(gate.send_write_command("bot", "promote", &outdated)["status"], "stale");

    let applied = gate.send_write_command("bot", "promote", &put("two\n"));
    assert_eq!((read_text(&file), file.metadata().unwrap().permissions().mode() & 0o777), ("two\n".into(), 0o600));
    gate.send_write_command("alice", "approve", &gate.send_write_command("alice", "undo", &applied));
    assert_eq!(gate.call_tool("get", json!({"path": "a/b.md"}), "")["result"]["content"], "by hand\n");

    let removal = gate.call_tool("remove", json!({"path": "a/b.md"}), "");
    assert!(gate.send_write_command("bot", "promote", &removal)["error"].is_string() && file.exists());
    gate.send_write_command("alice", "approve", &removal);
    assert_eq!(fs::read_dir(directory.path().join("root/a")).unwrap().count(), 0);
}

#[test]
fn writing_back_masked_secret_fails_masked_check() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("root")).unwrap();
    let gate = Gate::start(directory.path(), CONFIG);
    let edit = |text: &str| {
        write_file(directory.path().join("root/app.ini"), text);
        let content = gate.call_tool("get", json!({"path": "app.ini"}), "")["result"]["content"].take();
        gate.call_tool("put", json!({"path": "app.ini", "content": content.as_str().unwrap().replace('5', "9")}), "")
    };
    assert_eq!(list_failed_checks(&edit("password=hunter2\npool=5\n")), ["masked"]);
    assert_eq!(edit("# Logs show it as [redacted].\npool=5\n")["status"], "pending");
}

#[test]
fn outcome_after_crash_is_resolved_from_file_content() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().join("root");
    fs::create_dir(&root).unwrap();
    let mut gate = Gate::start(directory.path(), CONFIG);
    let [written, interrupted, removed, not_removed] =
        ["written", "interrupted", "removed", "not_removed"].map(|path| {
            write_file(root.join(path), "old");
            match path {
                "removed" | "not_removed" => gate.call_tool("remove", json!({"path": path}), ""),
                _ => gate.call_tool("put", json!({"path": path, "content": "new"}), ""),
            }
        });
    gate.send_write_command("alice", "approve", &written);
    gate.send_write_command("alice", "approve", &removed);
    write_file(root.join(format!(".{}.draft", interrupted["idempotency_key"].as_str().unwrap())), "ne");

    let resolved_statuses =
        gate.simulate_crash_during_writes(directory.path(), &[&written, &interrupted, &removed, &not_removed]);
    assert_eq!(resolved_statuses, ["applied", "failed", "applied", "failed"]);
    assert_eq!((fs::read_dir(&root).unwrap().count(), read_text(root.join("interrupted"))), (3, "old".into()));
    assert_eq!(gate.send_write_command("bot", "retry", &interrupted)["status"], "applied");
    assert_eq!(read_text(root.join("interrupted")), "new");
}

#[test]
fn paths_and_symlinks_cannot_escape_root() {
    let directory = tempfile::tempdir().unwrap();
    let (root, outside_file) = (directory.path().join("root"), write_file(directory.path().join("outside"), "private"));
    fs::create_dir_all(root.join("directory")).unwrap();
    symlink(&outside_file, root.join("link")).unwrap();
    symlink("..", root.join("up")).unwrap();
    let gate = Gate::start(directory.path(), CONFIG);
    for path in [
        "../outside",
        outside_file.to_str().unwrap(),
        "link",
        "up/outside",
        "up/new",
        "directory",
        "",
        "./a",
        "a//b",
        "a\0",
    ] {
        assert_eq!(
            list_failed_checks(&gate.call_tool("put", json!({"path": path, "content": "x"}), "")),
            ["path"],
            "{path}"
        );
        assert!(gate.call_tool("get", json!({"path": path}), "")["error"].is_string(), "{path}");
    }

    let report = gate.call_tool("put", json!({"path": "later/new", "content": "x"}), "");
    symlink("..", root.join("later")).unwrap();
    assert_eq!(gate.send_write_command("bot", "promote", &report)["status"], "stale");
    assert!(read_text(outside_file) == "private" && !directory.path().join("new").exists());
}
