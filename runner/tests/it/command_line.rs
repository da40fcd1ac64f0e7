//! Tests of usage errors, help text and shell completions.

use tempfile::tempdir;
use understudy_test_support::{CommandRunExt, create_workspace_command, write_file};

#[test]
fn usage_errors_exit_with_code_2_and_hint_before_creating_files() {
    let directory = tempdir().unwrap();
    write_file(directory.path().join("typo.toml"), "[runner]\nclustre = 'prod'");
    write_file(directory.path().join("zero.toml"), "runner.queue_length = 0");
    for (arguments, hint) in [
        ("--listen 0.0.0.0:0", "UNDERSTUDY_TOKEN"),
        ("--listen 9466", "127.0.0.1:9466"),
        ("--config typo.toml", "cluster"),
        ("--config zero.toml", "runner.queue_length"),
        ("--config absent.toml", "absent.toml"),
        ("--watch-namespaces shop-*", "exact name"),
        ("--model qwen3", "--llm-url"),
        ("--kubeconfig absent.yaml", "absent.yaml"),
    ] {
        let output = create_workspace_command("runner")
            .current_dir(&directory)
            .arg("serve")
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && error.contains(hint), "{arguments}: {error}");
    }
    assert!(!directory.path().join("data").exists());
}

#[test]
fn help_includes_examples_and_completions_include_flags() {
    for command in ["serve", "tap", "completions"] {
        assert!(
            create_workspace_command("runner")
                .args([command, "--help"])
                .run()
                .contains(&format!("\n  runner {command} "))
        );
    }
    assert!(create_workspace_command("runner").args(["completions", "bash"]).run().contains("--watch-namespaces"));
}
