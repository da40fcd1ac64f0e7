//! Tests reading real repositories created with the `git` binary.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use understudy_core::evidence::ObservedAction;
use understudy_gitops::{ReadOutput, is_clone, read_actions};

use crate::pull_requests::parse_records;
use crate::support::{build_deployment, format_actions, parse_config, parse_time};

struct GitFixture(TempDir);

impl GitFixture {
    fn new() -> Self {
        let git = Self(tempfile::tempdir().unwrap());
        git.run_git("00:00", &["init", "-b", "main"]);
        git.commit_deployment("00:00", "Start", 3, "v1");
        git
    }

    fn run_git(&self, time_of_day: &str, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.0).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, parse_time(time_of_day).to_rfc3339())));
        let output =
            git.args(["-c", "user.name=alice", "-c", "user.email=a@example.com"]).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    fn commit_deployment(&self, time_of_day: &str, message: &str, replicas: u32, tag: &str) -> String {
        fs::create_dir_all(self.0.path().join("apps/shop")).unwrap();
        fs::write(self.0.path().join("apps/shop/checkout.yaml"), build_deployment(replicas, tag)).unwrap();
        self.run_git(time_of_day, &["add", "."]);
        self.run_git(time_of_day, &["commit", "-m", message]);
        self.run_git(time_of_day, &["rev-parse", "HEAD"])
    }

    fn create_clone(&self, time_of_day: &str, flags: &[&str]) -> Self {
        let clone = Self(tempfile::tempdir().unwrap());
        clone.run_git(time_of_day, &[&["clone", &format!("file://{}", self.0.path().display()), "."], flags].concat());
        clone
    }

    fn read_clone(&self, config_toml: &str, pull_requests: &[Value]) -> ReadOutput {
        read_actions(&[self.0.path().into()], parse_records("prs.json", pull_requests), &parse_config(config_toml))
            .unwrap()
    }

    fn read_actions(&self) -> Vec<ObservedAction> {
        self.read_clone("", &[]).findings.actions
    }
}

#[test]
fn merged_branch_yields_one_action_at_merge_time() {
    let git = GitFixture::new();
    git.run_git("02:00", &["switch", "-c", "more"]);
    git.commit_deployment("02:12", "Try four", 4, "v1");
    git.commit_deployment("02:14", "Make it six", 6, "v1");
    git.run_git("02:19", &["switch", "main"]);
    git.run_git("02:19", &["merge", "--no-ff", "more"]);

    let actions = git.read_actions();
    assert_eq!(format_actions(&actions), ["scale shop/checkout (6 replicas)"]);
    let ObservedAction { at, requested_at, previous_replicas, id, actor, .. } = &actions[0];
    assert_eq!((*at, *requested_at, *previous_replicas), (parse_time("02:19"), Some(parse_time("02:12")), Some(3)));
    assert_eq!((id, actor.as_str()), (&git.run_git("03:00", &["rev-parse", "HEAD"]), "alice"));
}

#[test]
fn git_revert_is_rollback_even_if_reverted_commit_precedes_lookback() {
    let git = GitFixture::new();
    git.commit_deployment("01:00", "Bump", 3, "v2");
    git.run_git("02:19", &["revert", "--no-edit", "HEAD"]);
    assert_eq!(format_actions(&git.read_actions())[1], "rollback shop/checkout");
    let recent_actions = git.read_clone("lookback = '10m'", &[]).findings.actions;
    assert_eq!(
        (format_actions(&recent_actions), recent_actions[0].requested_at),
        (vec!["rollback shop/checkout".into()], None)
    );
}

#[test]
fn pull_request_and_commit_yield_one_action_with_forge_timestamps() {
    let git = GitFixture::new();
    let commit = git.commit_deployment("02:18", "Scale up (#7)", 6, "v1");
    assert_eq!(format_actions(&git.read_actions()), ["scale shop/checkout (6 replicas) inferred"]);

    let build_pull_request = |number, commit: &str, base| {
        json!({"number": number, "mergeCommit": {"oid": commit}, "baseRefName": base, "author": {"login": "bob"},
               "createdAt": parse_time("01:00"), "mergedAt": parse_time("02:19")})
    };
    let actions = git
        .read_clone("", &[build_pull_request(7, &commit, "main"), build_pull_request(8, "f00d", "staging")])
        .findings
        .actions;
    assert_eq!(format_actions(&actions), ["scale shop/checkout (6 replicas)"]);
    let ObservedAction { at, requested_at, actor, id, .. } = &actions[0];
    assert_eq!(
        (*at, *requested_at, actor.as_str(), id),
        (parse_time("02:19"), Some(parse_time("01:00")), "bob", &commit)
    );
}

#[test]
fn coverage_requires_complete_setting_and_ends_at_clone_time() {
    let origin = GitFixture::new();
    origin.commit_deployment("01:00", "Bump", 3, "v2");
    let clone = origin.create_clone("06:00", &[]);
    assert_eq!(clone.read_clone("", &[]).findings.coverage, []);
    let [interval] = &clone.read_clone("complete = true", &[]).findings.coverage[..] else {
        panic!("expected exactly one coverage interval")
    };
    assert_eq!(
        (interval.namespace.as_deref(), interval.from, interval.to),
        (Some("shop"), parse_time("00:00"), parse_time("06:00"))
    );
}

#[test]
fn reads_bare_fetched_and_shallow_clones() {
    let origin = GitFixture::new();
    let fetched_clone = origin.create_clone("00:30", &[]);
    origin.commit_deployment("01:00", "More", 5, "v1");
    fetched_clone.run_git("02:00", &["fetch"]);
    for clone in
        [fetched_clone, origin.create_clone("02:00", &["--bare"]), origin.create_clone("02:00", &["--depth=2"])]
    {
        assert!(is_clone(clone.0.path()));
        assert_eq!(format_actions(&clone.read_actions()), ["scale shop/checkout (5 replicas)"]);
    }
    assert!(origin.create_clone("02:00", &["--depth=1"]).read_clone("", &[]).warnings[0].1.contains("--unshallow"));
    assert!(!is_clone(Path::new(env!("CARGO_MANIFEST_DIR"))));
}

#[test]
fn missing_branch_returns_error() {
    let error =
        read_actions(&[GitFixture::new().0.path().into()], Vec::new(), &parse_config("branch = 'live'")).unwrap_err();
    assert!(error.to_string().contains("has no commit on branch live"), "{error}");
}
