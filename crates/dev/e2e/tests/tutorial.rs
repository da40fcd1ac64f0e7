//! Runs the commands of `docs/tutorial.md` in one shell, and compares their output with the output on the page.
//!
//! The expected output of an `sh` block is the `text` block that directly follows it, or nothing if there is none. A
//! block that follows the comment `<!-- test setup: NAME -->` builds or installs something, so it is replaced with the
//! equivalent fixture.

use std::path::Path;

use regex::Regex;
use understudy_test_support::{
    ChildProcess, Cluster, create_tool_command, create_workspace_command, read_text, reserve_address,
    resolve_project_path,
};

const STEP_SEPARATOR: &str = "--- end of step ---";

struct TutorialStep {
    script: String,
    expected_output: String,
}

fn parse_steps(page: &str) -> Vec<TutorialStep> {
    let pattern = r"(?ms)(?:^<!-- test setup: (?<setup>\w+) -->\n)?^```sh\n(?<script>.*?)^```\n(?:\n```text\n(?<output>.*?)^```)?";
    Regex::new(pattern)
        .unwrap()
        .captures_iter(page)
        .map(|captures| {
            let script = match captures.name("setup").map(|name| name.as_str()) {
                None => &captures["script"],
                Some("binaries") => "PATH=$BINARY_DIRECTORY:$PATH\n",
                Some("cluster") => "export KUBECONFIG=$LAB_KUBECONFIG\n",
                Some("skipped") => "",
                Some(name) => panic!("unknown test setup `{name}`; expected binaries, cluster or skipped"),
            };
            let expected_output = captures.name("output").map_or("", |output| output.as_str());
            TutorialStep { script: script.into(), expected_output: expected_output.into() }
        })
        .collect()
}

/// Masks the ids and the wall-clock times in `output`, and removes trailing whitespace from its lines. The dates of the
/// tutorial's synthetic incidents are fixed, and are not masked.
fn normalize_output(output: &str) -> String {
    let replacements = [
        (r"\b(?:[0-9a-f]{32}|[0-9a-f]{12})\b", "<id>"),
        (r#"\d{4}-\d\d-\d\d \d\d:\d\d|"\d{4}-\d\d-\d\d"|in \d+ min"#, "<time>"),
        (r"(?m) +$", ""),
    ];
    replacements.into_iter().fold(output.into(), |text, (pattern, replacement)| {
        Regex::new(pattern).unwrap().replace_all(&text, replacement).into_owned()
    })
}

#[test]
#[ignore = "run by cargo xtask lab tutorial"]
fn tutorial_commands_print_documented_output() {
    let page = read_text(resolve_project_path("docs/tutorial.md"));
    let steps = parse_steps(&page);
    let output_count = steps.iter().filter(|step| !step.expected_output.is_empty()).count();
    assert_eq!(output_count, page.matches("```text").count(), "every `text` block must directly follow an `sh` block");
    assert!(output_count > 0, "the tutorial shows no output");

    let (cluster, directory) = (Cluster::start(), tempfile::tempdir().unwrap());
    let [runner_address, gate_address] = [(); 2].map(|()| reserve_address().to_string());
    let script: String = steps.iter().map(|step| format!("{}echo '{STEP_SEPARATOR}'\n", step.script)).collect();
    let script = script.replace("127.0.0.1:9466", &runner_address);
    // `timeout` signals the whole process group, so a step that hangs leaves no server running.
    let mut command = create_tool_command("timeout");
    command
        .args(["150", "bash", "-euo", "pipefail", "-c"])
        .arg(format!("trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n{script}"))
        .current_dir(&directory)
        .env("HOME", directory.path())
        .env("BINARY_DIRECTORY", Path::new(create_workspace_command("runner").get_program()).with_file_name(""))
        .env("LAB_KUBECONFIG", cluster.get_kubeconfig_path("admin"))
        .env("UNDERSTUDY_LISTEN", runner_address)
        .env("UNDERSTUDY_GATE_URL", format!("http://{gate_address}"))
        .env("UNDERSTUDY_GATE_LISTEN", gate_address);
    let mut process = ChildProcess::start(command);
    let exit_status = process.wait();

    let log = process.read_log();
    for (step, output) in steps.iter().zip(log.split(&format!("{STEP_SEPARATOR}\n"))) {
        assert!(
            normalize_output(output) == normalize_output(&step.expected_output),
            "this step:\n{}\nprinted:\n{output}\nbut the tutorial shows:\n{}",
            step.script,
            step.expected_output
        );
    }
    assert!(exit_status.success(), "the script exited with {exit_status}:\n{log}");
    assert_eq!(log.matches(STEP_SEPARATOR).count(), steps.len());
}
