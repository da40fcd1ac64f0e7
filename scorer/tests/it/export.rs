//! Tests `scorer export prs` against a local mock of the GitHub and GitLab APIs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use flate2::write::GzEncoder;
use serde_json::{Value, json};
use understudy_test_support::CommandRunExt;
use wiremock::matchers::{any, path_regex};
use wiremock::{Mock, MockServer, Request, Respond, ResponseTemplate};

use crate::fixture::{ScorerFixture, build_record, build_scale_proposal, compute_time, get_column, run_to_exit};

const TOKEN: &str = "not-a-real-token";
const OVERLAY_PATH: &str = "overlays/prod/kustomization.yaml";

/// The replica count and image tag of `web`, and a secret value, at each commit of the branch, oldest first.
const COMMITS: [(u32, &str, &str); 6] = [
    (3, "v1", "hunter1"),
    (3, "v2", "hunter2"),
    (2, "v2", "hunter2"),
    (9, "v2", "hunter2"),
    (5, "v2", "hunter2"),
    (5, "v1", "hunter2"),
];
/// The first and last commit index of each pull request. Commit 2 was pushed directly, and the second pull request was
/// rebased.
const PULL_REQUESTS: [(usize, usize); 3] = [(1, 1), (3, 4), (5, 5)];

fn build_files(commit: usize) -> BTreeMap<&'static str, String> {
    let (replica_count, tag, secret) = COMMITS[commit];
    let pod_spec =
        json!({"containers": [{"name": "app", "image": "web", "envFrom": [{"secretRef": {"name": "keys"}}]}]});
    let deployment =
        json!({"kind": "Deployment", "metadata": {"name": "web"}, "spec": {"template": {"spec": pod_spec}}});
    let overlay = json!({
        "namespace": "shop", "resources": ["../../web.yaml"], "replicas": [{"name": "web", "count": replica_count}],
        "images": [{"name": "web", "newTag": tag}], "secretGenerator": [{"name": "keys", "literals": [format!("KEY={secret}")]}],
    });
    [("web.yaml", deployment.to_string()), (OVERLAY_PATH, overlay.to_string())].into()
}

fn build_archive(commit: usize) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
    for (path, text) in build_files(commit) {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, format!("gitops-c{commit}/{path}"), text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

struct MockForge {
    is_github: bool,
    /// Whether comparison responses report that their list of changed files is incomplete.
    is_comparison_truncated: bool,
    request_count: AtomicUsize,
}

impl MockForge {
    fn build_commit(&self, index: usize) -> Value {
        let (message, date, parent) =
            (format!("Commit {index}"), compute_time(0, index as u64), format!("c{}", index.max(1) - 1));
        match self.is_github {
            true => json!({"message": message, "author": {"date": date}, "parents": [{"sha": parent}]}),
            false => json!({"message": message, "authored_date": date, "parent_ids": [parent]}),
        }
    }

    /// Returns page number `page` of the pull request list, which has one item per page, newest first.
    fn build_pull_request_page(&self, page: usize) -> ResponseTemplate {
        let number = PULL_REQUESTS.len() - page;
        let (opened_at, merged_at) = (compute_time(number as u64, 2), compute_time(number as u64, 5));
        let mut pull_request =
            json!({"title": "A change", "created_at": opened_at, "merged_at": merged_at, "updated_at": merged_at});
        pull_request[if self.is_github { "number" } else { "iid" }] = number.into();
        pull_request[if self.is_github { "merge_commit_sha" } else { "sha" }] =
            format!("c{}", PULL_REQUESTS[number].1).into();
        let response = ResponseTemplate::new(200).set_body_json([pull_request]);
        match (number, self.is_github) {
            (0, _) => response,
            (_, true) => response.insert_header("link", "</next>; rel=\"next\""),
            (_, false) => response.insert_header("x-next-page", page + 1),
        }
    }
}

impl Respond for MockForge {
    fn respond(&self, request: &Request) -> ResponseTemplate {
        if request.headers.get("authorization").is_none_or(|value| *value != format!("Bearer {TOKEN}")) {
            return ResponseTemplate::new(404);
        }
        match self.request_count.fetch_add(1, Ordering::Relaxed) {
            1 => return ResponseTemplate::new(429).insert_header("retry-after", "0"),
            3 => {
                return ResponseTemplate::new(403)
                    .insert_header("x-ratelimit-remaining", "0")
                    .insert_header("x-ratelimit-reset", "0");
            }
            6 => return ResponseTemplate::new(502),
            _ => {}
        }
        let base = if self.is_github { "/api/v3/repos/acme/gitops" } else { "/api/v4/projects/acme%2Fgitops" };
        let route: Vec<&str> = request.url.path().strip_prefix(base).unwrap().split('/').skip(1).collect();
        let get_query_parameter =
            |key: &str| request.url.query_pairs().find(|(name, _)| name == key).unwrap().1.into_owned();
        let parse_index = |id: &str| id.trim_start_matches('c').parse::<usize>().unwrap();
        let ok_response = ResponseTemplate::new(200);
        match (self.is_github, &route[..]) {
            (_, []) => ok_response.set_body_json(json!({"default_branch": "main"})),
            (true, ["pulls"]) | (false, ["merge_requests"]) => self.build_pull_request_page(parse_index(&get_query_parameter("page"))),
            (true, ["pulls", number, "commits"]) | (false, ["merge_requests", number, "commits"]) => {
                let (first, last) = PULL_REQUESTS[parse_index(number)];
                let build_list_item = |commit| if self.is_github { json!({"commit": commit}) } else { commit };
                ok_response.set_body_json((first..=last).map(|index| build_list_item(self.build_commit(index))).collect::<Value>())
            }
            (true, ["git", "commits", id]) | (false, ["repository", "commits", id]) => {
                ok_response.set_body_json(self.build_commit(parse_index(id)))
            }
            (true, ["compare", _]) => {
                let status = if self.is_comparison_truncated { "diverged" } else { "ahead" };
                ok_response.set_body_json(json!({"status": status, "files": [{"filename": OVERLAY_PATH, "status": "modified"}]}))
            }
            (false, ["repository", "compare"]) => ok_response.set_body_json(
                json!({"compare_timeout": self.is_comparison_truncated, "diffs": [{"old_path": OVERLAY_PATH, "new_path": OVERLAY_PATH}]}),
            ),
            (true, ["contents", "overlays", "prod", _]) | (false, ["repository", "files", _, "raw"])
                if !self.is_comparison_truncated =>
            {
                ok_response.set_body_string(&build_files(parse_index(&get_query_parameter("ref")))[OVERLAY_PATH])
            }
            (true, ["tarball", id]) => ok_response.set_body_bytes(build_archive(parse_index(id))),
            (false, ["repository", "archive.tar.gz"]) => ok_response.set_body_bytes(build_archive(parse_index(&get_query_parameter("sha")))),
            _ => ResponseTemplate::new(400),
        }
    }
}

async fn start_mock_server(responder: impl Respond + 'static) -> MockServer {
    let server = MockServer::start().await;
    Mock::given(any()).respond_with(responder).mount(&server).await;
    server
}

fn build_export_command(
    fixture: &ScorerFixture,
    forge: &str,
    server: &MockServer,
    since: &str,
) -> std::process::Command {
    let mut command =
        fixture.build_command(&format!("export prs --{forge} acme/gitops --api-url {} --since {since}", server.uri()));
    command.env_remove("GH_TOKEN").env("GITHUB_TOKEN", TOKEN).env("GITLAB_TOKEN", TOKEN);
    command
}

async fn assert_exports_pull_request_actions(forge: &str, is_comparison_truncated: bool) {
    let server =
        start_mock_server(MockForge { is_github: forge == "github", is_comparison_truncated, request_count: 0.into() })
            .await;
    let fixture = ScorerFixture::new();
    let export_json = build_export_command(&fixture, forge, &server, "2027-01-01").run();
    assert!(!export_json.contains("hunter") && !export_json.contains(TOKEN), "{export_json}");
    fixture.write_file("audit.log", export_json);

    let actions = fixture.build_command("actions audit.log").run();
    let actions: Vec<Value> = actions.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let summary: Vec<_> = actions
        .iter()
        .map(|action| json!([action["id"], action["kind"], action["previous_replicas"], action["replicas"]]))
        .collect();
    let expected = json!([
        ["c1", "config_change", null, null],
        ["c1", "set_image", null, null],
        ["c4", "scale", 2, 5],
        ["c5", "rollback", null, null]
    ]);
    assert_eq!(json!(summary), expected);

    fixture.write_json_lines(
        "shadow.jsonl",
        [
            build_record(1, build_scale_proposal(5)),
            build_record(2, build_scale_proposal(5)),
            build_record(3, build_scale_proposal(5)),
        ],
    );
    assert_eq!(get_column(&fixture.run_score(""), "verdict"), ["agree", "disagree", "unscored"]);
}

#[tokio::test]
async fn exports_actions_from_github() {
    assert_exports_pull_request_actions("github", false).await;
}

#[tokio::test]
async fn exports_actions_from_gitlab() {
    assert_exports_pull_request_actions("gitlab", false).await;
}

#[tokio::test]
async fn export_falls_back_to_archives_when_comparison_is_truncated() {
    assert_exports_pull_request_actions("gitlab", true).await;
}

#[tokio::test]
async fn pagination_stops_at_first_pull_request_before_since() {
    let server =
        start_mock_server(MockForge { is_github: true, is_comparison_truncated: false, request_count: 9.into() }).await;
    let export_json: Value =
        serde_json::from_str(&build_export_command(&ScorerFixture::new(), "github", &server, "2027-01-02").run())
            .unwrap();
    assert_eq!(export_json["pull_requests"].as_array().unwrap().len(), 1);
    let requests = server.received_requests().await.unwrap();
    assert_eq!(requests.iter().filter(|request| request.url.path().ends_with("/pulls")).count(), 2);
}

#[tokio::test]
async fn http_failure_reports_hint_and_leaves_stdout_empty() {
    for (response, expected_hint) in [
        (ResponseTemplate::new(404), "GITHUB_TOKEN has a token"),
        (ResponseTemplate::new(429).insert_header("retry-after", "86400"), "resets in 1440 minutes"),
        (ResponseTemplate::new(302).insert_header("location", "/sign-in"), "a redirect to another path"),
        (ResponseTemplate::new(200).set_body_string("<html>Sign in</html>"), "check --api-url"),
    ] {
        let (fixture, server) = (ScorerFixture::new(), start_mock_server(response).await);
        assert_eq!(build_export_command(&fixture, "github", &server, "7d").output().unwrap().stdout, b"");
        let (exit_code, error) = run_to_exit(build_export_command(&fixture, "github", &server, "7d"));
        assert!(exit_code == 1 && error.contains(expected_hint) && !error.contains(TOKEN), "{error}");
    }
}

/// Makes `server` redirect the paths that match `path_pattern` to the URL that `build_location` returns.
async fn mount_redirect(
    server: &MockServer,
    path_pattern: &str,
    build_location: impl Fn(&Request) -> String + Send + Sync + 'static,
) {
    let respond =
        move |request: &Request| ResponseTemplate::new(302).insert_header("location", build_location(request));
    Mock::given(path_regex(path_pattern)).respond_with(respond).with_priority(1).mount(server).await;
}

#[tokio::test]
async fn renamed_repository_and_archive_redirects_are_followed_and_token_stays_on_origin() {
    let archive_server = start_mock_server(ResponseTemplate::new(200).set_body_bytes(build_archive(0))).await;
    let server =
        start_mock_server(MockForge { is_github: true, is_comparison_truncated: false, request_count: 9.into() }).await;
    let archive_url = archive_server.uri();
    mount_redirect(&server, "/gitops/tarball/", move |_| archive_url.clone()).await;
    mount_redirect(&server, "/acme/old-name", |request| {
        format!("{}?{}", request.url.path().replace("old-name", "gitops"), request.url.query().unwrap_or_default())
    })
    .await;

    let fixture = ScorerFixture::new();
    let mut command = fixture
        .build_command(&format!("export prs --github acme/old-name --api-url {} --since 2027-01-01", server.uri()));
    let export_json: Value = serde_json::from_str(&command.env("GITHUB_TOKEN", TOKEN).run()).unwrap();
    assert_eq!(export_json["pull_requests"].as_array().unwrap().len(), PULL_REQUESTS.len());
    let archive_requests = archive_server.received_requests().await.unwrap();
    assert_eq!(archive_requests.len(), 1);
    assert!(!archive_requests[0].headers.contains_key("authorization"));
}

#[tokio::test]
async fn api_redirect_to_other_origin_is_not_followed() {
    let other_server = start_mock_server(ResponseTemplate::new(200)).await;
    let server = start_mock_server(ResponseTemplate::new(301).insert_header("location", other_server.uri())).await;
    let fixture = ScorerFixture::new();
    let (exit_code, error) = run_to_exit(build_export_command(&fixture, "github", &server, "7d"));
    assert!(exit_code == 1 && error.contains(&format!("a redirect to {}", other_server.uri())), "{error}");
    assert!(other_server.received_requests().await.unwrap().is_empty());
}
