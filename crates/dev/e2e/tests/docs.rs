//! Checks the documentation and the example config against the behaviour of the binaries.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use understudy_config::Config;
use understudy_test_support::{
    ChildProcess, Cluster, CommandRunExt, create_tool_command, create_workspace_command, read_text, reserve_address,
    resolve_project_path, write_file,
};

/// Returns the Markdown files in the repository root, and those at any depth in `docs` and `testdata`.
fn list_markdown_pages() -> Vec<PathBuf> {
    let list_entries = |directory: &Path| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = list_entries(&resolve_project_path("")).collect();
    let mut directories = Vec::from(["docs", "testdata"].map(resolve_project_path));
    while let Some(directory) = directories.pop() {
        for path in list_entries(&directory) {
            if path.is_dir() { directories.push(path) } else { paths.push(path) }
        }
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths
}

/// Returns capture group 1 of every match of `pattern` in `text`.
fn find_captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|captures| captures[1].into()).collect()
}

/// Returns the content of each code block in `page` whose opening fence matches `opening_pattern`.
fn extract_code_blocks(opening_pattern: &str, page: &Path) -> Vec<String> {
    find_captures(&format!("(?ms)^{opening_pattern}\n(.*?)^```"), &read_text(page))
}

/// Returns the anchors that GitHub generates for the headings of `page`.
fn list_heading_anchors(page: &Path) -> Vec<String> {
    let punctuation = Regex::new(r"[^\w -]").unwrap();
    let headings = find_captures(r"(?m)^#+ (.*)", &read_text(page));
    headings.iter().map(|heading| punctuation.replace_all(heading, "").to_lowercase().replace(' ', "-")).collect()
}

fn load_config(text: &str) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    Config::load(Some(&write_file(directory.path().join("understudy.toml"), text)))
        .map_err(|error| format!("{error:?}"))
}

#[track_caller]
fn assert_no_errors(errors: impl IntoIterator<Item = String>) {
    let errors: Vec<_> = errors.into_iter().collect();
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}

#[test]
fn example_config_matches_defaults_and_documents_every_key() {
    let (example, defaults) = (read_text(resolve_project_path("understudy.toml")), format!("{:#?}", Config::default()));
    assert_eq!(format!("{:#?}", load_config(&example).unwrap()), defaults);

    let uncommented = Regex::new(r"(?m)^#(\S)").unwrap().replace_all(&example, "$1");
    assert!(!load_config(&uncommented).unwrap().promote.is_empty());

    let keys = find_captures(r"(?m)^ {4,8}(\w+): ", &defaults);
    let is_documented =
        |key: &String| Regex::new(&format!(r"(?m)^(\[*|\[+\w+\.){key}[ .\]]")).unwrap().is_match(&uncommented);
    assert_no_errors(
        keys.into_iter()
            .filter(|key| !is_documented(key))
            .map(|key| format!("understudy.toml does not document the key `{key}`")),
    );
}

#[test]
fn toml_blocks_are_valid_config() {
    assert_no_errors(list_markdown_pages().iter().flat_map(|page| {
        let errors = extract_code_blocks("```toml", page).into_iter().filter_map(|block| load_config(&block).err());
        errors.map(|error| format!("{}: {error:.400}", page.display()))
    }));
}

#[test]
fn relative_links_point_to_existing_files_and_headings() {
    assert_no_errors(list_markdown_pages().iter().flat_map(|page| {
        let prose = Regex::new("(?s)```.*?```|`[^`\n]*`").unwrap().replace_all(&read_text(page), "").into_owned();
        let is_valid = move |link: &str| {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            target.exists() && (anchor.is_empty() || list_heading_anchors(&target).contains(&anchor.into()))
        };
        let links = find_captures(r"\]\(([^):]+)\)", &prose).into_iter();
        links.filter(move |link| !is_valid(link)).map(|link| format!("{}: broken link {link}", page.display()))
    }));
}

#[test]
fn documented_source_paths_exist() {
    assert_no_errors(list_markdown_pages().iter().flat_map(|page| {
        let pattern = r"`((?:crates|deploy|lab|testdata|(?:runner|scorer|gate)/src)/[\w./-]+)`";
        let paths = find_captures(pattern, &read_text(page)).into_iter();
        paths
            .filter(|path| !resolve_project_path(path).exists())
            .map(|path| format!("{}: {path} does not exist", page.display()))
    }));
}

#[test]
fn readme_links_to_every_page() {
    let links = find_captures(r"\]\((docs/[^)#]+)", &read_text(resolve_project_path("README.md")));
    let linked_pages: Vec<_> = links.iter().map(|link| resolve_project_path(link)).collect();
    assert_no_errors(
        list_markdown_pages()
            .iter()
            .filter(|page| page.starts_with(resolve_project_path("docs")) && !linked_pages.contains(page))
            .map(|page| format!("README.md does not link to {}", page.display())),
    );
}

#[test]
fn binaries_accept_documented_command_lines() {
    let unit_paths = fs::read_dir(resolve_project_path("deploy/systemd")).unwrap().map(|entry| entry.unwrap().path());
    let deploy_scripts = unit_paths.chain([resolve_project_path("deploy/crontab")]).map(read_text);
    let scripts: Vec<_> = list_markdown_pages()
        .iter()
        .flat_map(|page| extract_code_blocks("```(?:sh|console)", page))
        .chain(deploy_scripts)
        .collect();
    let invocation_pattern =
        r#"(?m)(?:^|^\$ |\| |/usr/local/bin/)((?:runner|scorer|gate) (?:"[^"]*"|'[^']*'|[^|&<>;#\n])+)"#;
    let lines = find_captures(invocation_pattern, &scripts.join("\n").replace("\\\n", ""));
    assert!(lines.len() > 4, "{lines:?}");
    assert_no_errors(lines.iter().filter_map(|line| {
        let arguments = shlex::split(line).unwrap_or_else(|| panic!("unbalanced quotes in {line}"));
        // Arguments are parsed in order, so --help succeeds only if all preceding arguments are valid.
        create_workspace_command(&arguments[0]).args(&arguments[1..]).arg("--help").try_run().err()
    }));
}

#[test]
fn chart_version_matches_package_version() {
    let versions = find_captures(
        r"(?m)^(?:appV|v)ersion: (.*)",
        &read_text(resolve_project_path("deploy/helm/understudy/Chart.yaml")),
    );
    assert_eq!(versions, [env!("CARGO_PKG_VERSION"); 2]);
}

/// For each page, runs the code blocks that follow the HTML comment `marker` as one script, with the workspace binaries
/// on `PATH`. `configure` receives the bash command and an empty directory.
fn run_marked_blocks(marker: &str, configure: impl Fn(&mut Command, &Path)) {
    let scripts = list_markdown_pages()
        .into_iter()
        .map(|page| extract_code_blocks(&format!("<!-- {marker} -->\n```sh"), &page).concat());
    let scripts: Vec<_> = scripts.filter(|script| !script.is_empty()).collect();
    assert!(!scripts.is_empty());
    let binary_directory = Path::new(create_workspace_command("runner").get_program()).with_file_name("");
    for script in scripts {
        let directory = tempfile::tempdir().unwrap();
        let address = reserve_address().to_string();
        let script = script.replace("127.0.0.1:9466", &address);
        let prelude =
            format!("PATH={}:$PATH; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT", binary_directory.display());
        let mut bash = create_tool_command("bash");
        bash.args(["-euxo", "pipefail", "-c", &format!("{prelude}\n{script}")]).env("UNDERSTUDY_LISTEN", address);
        configure(&mut bash, directory.path());
        let mut process = ChildProcess::start(bash);
        assert!(process.wait().success(), "{}", process.read_log());
    }
}

#[test]
#[ignore = "run by cargo xtask lab docs"]
fn marked_commands_succeed_in_empty_directory() {
    run_marked_blocks("tested", |bash, empty| _ = bash.current_dir(empty));
}

#[test]
#[ignore = "run by cargo xtask lab docs"]
fn marked_commands_succeed_on_cluster() {
    let cluster = Cluster::start();
    run_marked_blocks("tested on a cluster", |bash, home_directory| {
        bash.current_dir(resolve_project_path(""))
            .env("HOME", home_directory)
            .env("KUBECONFIG", cluster.get_kubeconfig_path("admin"));
        bash.env("LLM_API_KEY", "not-a-key");
    });
}
