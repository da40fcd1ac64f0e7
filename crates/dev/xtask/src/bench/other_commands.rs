//! Times the commands and endpoints that have no baseline tool and no target, on a small and a large state.

use std::cell::Cell;
use std::io::Read;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use understudy_test_support::{
    CommandRunExt, Gate, Runner, create_tool_command, read_csv, read_text, resolve_project_path, write_file,
};

use super::context::BenchContext;
use super::measurement::{format_thousands, measure_medians};
use crate::history::{HistorySize, SyntheticHistory};

/// The name and median duration, in milliseconds, of each measured operation.
#[derive(Default)]
struct OperationTimings(Vec<(&'static str, f64)>);

impl OperationTimings {
    /// Records the median duration of `operation` under `name`. Each round passes it a new result of `setup`, which is
    /// not timed.
    fn measure_with_setup<T, R>(&mut self, name: &'static str, setup: impl Fn() -> T, operation: impl Fn(T) -> R) {
        let run_round = || {
            let (input, started_at) = (setup(), Instant::now());
            operation(input);
            Ok([started_at.elapsed().as_secs_f64() * 1e3])
        };
        self.0.extend(measure_medians(|&milliseconds| milliseconds, run_round).map(|[median]| (name, median)));
    }

    fn measure_operation<R>(&mut self, name: &'static str, operation: impl Fn() -> R) {
        self.measure_with_setup(name, || (), |()| operation());
    }
}

pub fn print_timing_table(context: &BenchContext) -> Result<()> {
    let (incident_count, write_count) = (context.scale_size(100_000), context.scale_size(10_000));
    let measure_all = |name: &str, size: HistorySize, write_count: usize| {
        let (directory, mut timings) = (context.directory.join(name), OperationTimings::default());
        let incident_id = measure_scorer_commands(context, &directory, size, &mut timings)?;
        measure_runner_commands(context, &directory, &incident_id, &mut timings);
        measure_runner_show(context, &directory, size, &mut timings)?;
        measure_gate_commands(context, &directory, write_count, &mut timings).map(|()| timings.0)
    };
    let default_size = HistorySize::default();
    let (small_result, large_result) = (
        measure_all("small", default_size, 100)?,
        measure_all("large", HistorySize { incidents: incident_count, days: 365 }, write_count)?,
    );
    let [incident_count, write_count] = [incident_count, write_count].map(format_thousands);
    println!(
        "\n| Work | {} incidents; 100 writes | {incident_count} incidents; {write_count} writes |\n|---|---|---|",
        default_size.incidents
    );
    for ((name, small_result), (_, large_result)) in small_result.into_iter().zip(large_result) {
        let [small_result, large_result] = [small_result, large_result].map(|milliseconds| {
            if milliseconds < 10.0 { format!("{milliseconds:.1}") } else { format_thousands(milliseconds as usize) }
        });
        println!("| {name} | {small_result} ms | {large_result} ms |");
    }
    Ok(())
}

/// Builds a command that runs in `directory` from `command_line`: a binary name and arguments, separated by spaces.
fn parse_command_line(context: &BenchContext, directory: &Path, command_line: &str) -> Command {
    let (program, arguments) = command_line.split_once(' ').unwrap_or((command_line, ""));
    let mut command = context.binaries.create_command(program);
    command.current_dir(directory).args(arguments.split(' '));
    command
}

/// Generates and scores a history of `size`, and times the scorer's commands. Returns the ID of an incident from the
/// middle of the history.
fn measure_scorer_commands(
    context: &BenchContext,
    directory: &Path,
    size: HistorySize,
    timings: &mut OperationTimings,
) -> Result<String> {
    let history = SyntheticHistory::generate(size);
    history.write_files(directory, ..)?;
    fs::copy(directory.join("data/shadow.jsonl"), directory.join("bare.jsonl"))?;
    let run_command = |command_line: &str| parse_command_line(context, directory, command_line).run();
    let standalone_command_line =
        format!("scorer score --shadow bare.jsonl --out bare --now {}", history.end.to_rfc3339());
    let remove_output = || create_tool_command("rm").arg("-rf").arg(directory.join("bare")).run();
    timings.measure_with_setup("`scorer score` on a bare `shadow.jsonl`, without evidence", remove_output, |_| {
        run_command(&standalone_command_line)
    });

    SyntheticHistory::create_score_command(context.binaries, directory, history.end).run();
    let rows = read_csv(directory.join("out/verdicts.csv"));
    let middle_row =
        rows[rows.len() / 2..].iter().find(|row| row["verdict"] == "agree" && !row["human_kind"].is_empty());
    let incident_id = &middle_row
        .context("the second half of verdicts.csv has no `agree` row with an on-call action")?["incident_id"];
    timings.measure_operation("`scorer explain`", || run_command(&format!("scorer explain {incident_id} --out out")));
    timings.measure_operation("`scorer review`, the list", || run_command("scorer review --out out"));
    timings.measure_operation("`scorer note`, with reports", || {
        run_command(&format!("scorer note {incident_id} restarted --out out"))
    });
    let ruling_command_line =
        format!("scorer review {incident_id} --action rollback --reviewer alice --reason checked --out out");
    timings.measure_operation("`scorer review`, a ruling, with reports", || run_command(&ruling_command_line));
    // Score again at the current time, because `scorer check` rejects a promotion status older than two days.
    run_command("scorer score --shadow data --out out");
    timings.measure_operation("`scorer check`", || {
        let command_line = "scorer check --out out --action rollback --namespace shop";
        // Exit code 1 means either a negative result or an error. Only a result writes to standard output.
        let output = parse_command_line(context, directory, command_line).output().expect("failed to start the scorer");
        assert!(!output.stdout.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    });
    Ok(incident_id.clone())
}

fn measure_runner_commands(
    context: &BenchContext,
    directory: &Path,
    incident_id: &str,
    timings: &mut OperationTimings,
) {
    let run_command = |command_line: &str| parse_command_line(context, directory, command_line).run();
    timings.measure_operation("`runner export`", || {
        run_command(&format!("runner export {incident_id} --data data --reports out"))
    });
    timings
        .measure_operation("`runner check`, without a model or a cluster", || run_command("runner check --data data"));
    timings.measure_operation("`runner eval`, the rules agent on 19 cases", || {
        parse_command_line(context, directory, "runner eval").arg(resolve_project_path("testdata/golden")).run()
    });
    write_file(directory.join("alertmanager.yml"), "route:\n  receiver: pager\nreceivers:\n- name: pager\n");
    timings.measure_operation("`runner tap`", || run_command("runner tap alertmanager.yml"));

    let runner = Runner::start_with_command(
        parse_command_line(context, directory, "runner serve --reports out"),
        &directory.join("data"),
    );
    for (name, path) in [
        ("Runner: `/healthz`", "/healthz"),
        ("Runner: `/metrics`, with the scorer's", "/metrics"),
        ("Runner: `/reports/promotion.json`", "/reports/promotion.json"),
        ("Runner: `/feed/records`, a page", "/feed/records?after=0"),
        ("Runner: `/feed/incidents/ID`, after the first", &format!("/feed/incidents/{incident_id}")),
    ] {
        timings.measure_operation(name, || runner.send_get(path).expect_success());
    }
    let report_url = format!("{}/reports/report.html", runner.url);
    timings.measure_operation("Runner: `/reports/report.html`, by curl", || {
        create_tool_command("curl").args(["-fsSo", "/dev/null", &report_url]).run()
    });
}

/// Times `runner show` in a directory with one transcript for each run of the history. The search reads only file
/// names, so the generated transcripts are empty.
fn measure_runner_show(
    context: &BenchContext,
    directory: &Path,
    size: HistorySize,
    timings: &mut OperationTimings,
) -> Result<()> {
    let data_directory = directory.join("shown");
    create_tool_command("cp")
        .arg("-R")
        .arg(resolve_project_path("testdata/formats/agents-v1"))
        .arg(&data_directory)
        .run();
    for run_index in 0..2 * size.incidents {
        let day_directory =
            data_directory.join(format!("transcripts/2026-{:02}-{:02}", 1 + run_index % 12, 1 + run_index / 12 % 28));
        fs::create_dir_all(&day_directory)
            .and_then(|()| fs::write(day_directory.join(format!("{run_index:012x}.model.json.gz")), ""))?;
    }
    timings.measure_operation("`runner show`", || {
        parse_command_line(context, directory, "runner show e7941d0c47a3 --data shown").run()
    });
    Ok(())
}

fn measure_gate_commands(
    context: &BenchContext,
    directory: &Path,
    write_count: usize,
    timings: &mut OperationTimings,
) -> Result<()> {
    // This server closes every connection without a response, so the outcome of each write is unknown.
    let server = TcpListener::bind("127.0.0.1:0")?;
    let config = &format!(
        "[gate.tools.put]\ndescription = 'Writes a file'\nmode = 'agent_review'\n\
        max_writes_per_hour = 1000\nfile = {{ root = 'files', operation = 'write' }}\n\
        [gate.tools.send]\ndescription = 'Sends a request'\nmode = 'human'\nmax_writes_per_hour = 1000\n\
        arguments = {{ path = {{}}, content = {{}} }}\nhttp = {{ method = 'POST', url = 'http://{}/{{path}}' }}",
        server.local_addr()?
    );
    thread::spawn(move || server.incoming().flatten().for_each(|mut request| _ = request.read(&mut [0; 1024])));
    fs::create_dir(directory.join("files"))?;
    let (serve_command, config_path) = (
        Gate::build_serve_command(context.binaries.create_command("gate"), directory, config),
        directory.join("gate.toml"),
    );
    write_file(&config_path, read_text(&config_path).replace("bot = {", "bot = { max_calls_per_hour = 1_000_000,"));
    let (gate, file_count) = (Gate::start_with_command(serve_command), Cell::new(0));
    let arguments = || json!({"path": format!("{}.txt", file_count.replace(file_count.get() + 1)), "content": "one\n"});
    let send_batch = || {
        let calls: Value = (0..100).map(|_| json!({"tool": "put", "arguments": arguments()})).collect();
        gate.send_request("bot", "/v1/batch", &[], json!({"calls": calls})).into_json()["results"][99].take()
    };
    for _ in 0..write_count / 100 {
        let last_result = send_batch();
        ensure!(last_result["status"] == "pending", "{last_result}");
    }
    let call_put_tool = || gate.call_tool("put", arguments(), "");
    let order = |user, order, expected_status: &str, report: Value| {
        let result = gate.send_write_command(user, order, &report);
        assert_eq!(result["status"], expected_status, "{result}");
        result
    };
    let call_over_mcp = || {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "put", "arguments": arguments()}});
        let response_body = gate
            .send_request("bot", "/mcp", &[("Accept", "application/json, text/event-stream")], body)
            .expect_success();
        assert!(response_body.contains("pending"), "{response_body}");
    };
    timings.measure_operation("Gate: a call that would write a file", call_put_tool);
    timings.measure_operation("Gate: the same over MCP", call_over_mcp);
    timings.measure_with_setup("Gate: approve", call_put_tool, |report| order("alice", "approve", "applied", report));
    timings.measure_with_setup("Gate: promote", call_put_tool, |report| order("bot", "promote", "applied", report));
    timings.measure_with_setup("Gate: reject", call_put_tool, |report| order("alice", "reject", "rejected", report));
    let overwrite_file = || {
        let arguments = arguments();
        write_file(directory.join("files").join(arguments["path"].as_str().unwrap_or_default()), "before\n");
        order("bot", "promote", "applied", gate.call_tool("put", arguments, ""))
    };
    timings.measure_with_setup("Gate: undo", overwrite_file, |report| order("alice", "undo", "pending", report));
    let create_unknown_write = || order("alice", "approve", "unknown", gate.call_tool("send", arguments(), ""));
    let mark_failed = |report| order("alice", "mark-failed", "failed", report);
    timings.measure_with_setup("Gate: mark-applied", create_unknown_write, |report| {
        order("alice", "mark-applied", "applied", report)
    });
    timings.measure_with_setup("Gate: mark-failed", create_unknown_write, mark_failed);
    timings.measure_with_setup(
        "Gate: retry",
        || mark_failed(create_unknown_write()),
        |report| order("alice", "retry", "unknown", report),
    );
    timings.measure_operation("Gate: the front page", || gate.send_get("alice", "/").expect_success());
    timings.measure_operation("Gate: `/metrics`", || gate.send_get("reader", "/metrics").expect_success());
    let key = call_put_tool()["idempotency_key"].take();
    let show_command_line = format!("gate show {}", key.as_str().context("the report has no idempotency_key")?);
    for (name, command_line) in [
        ("`gate list`", "gate list"),
        ("`gate show`", &show_command_line),
        ("`gate export`", "gate export"),
        ("`gate stop`", "gate stop --reason drill"),
        ("`gate resume`", "gate resume"),
    ] {
        let variables = [("UNDERSTUDY_GATE_URL", &gate.url), ("UNDERSTUDY_GATE_TOKEN", &Gate::format_token("alice"))];
        timings.measure_operation(name, || parse_command_line(context, directory, command_line).envs(variables).run());
    }
    timings.measure_operation("Gate: a batch of 100 calls", send_batch);
    Ok(())
}
