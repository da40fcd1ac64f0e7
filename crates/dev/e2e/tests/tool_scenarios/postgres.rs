//! Runs Debian's PostgreSQL server on the loopback interface.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use tempfile::TempDir;
use understudy_test_support::{ChildProcess, CommandRunExt, create_tool_command, reserve_address};

const NOBODY_ID: u32 = 65534;

pub struct PostgresServer {
    pub url: String,
    process: ChildProcess,
    _directory: TempDir,
}

impl PostgresServer {
    pub fn start() -> Self {
        let (directory, port) = (tempfile::tempdir().unwrap(), reserve_address().port());
        let binary_directory = create_tool_command("pg_config").arg("--bindir").run();
        // PostgreSQL does not run as root, so it runs as `nobody` in that case. Only root can change the owner.
        let is_root = chown(directory.path(), Some(NOBODY_ID), Some(NOBODY_ID)).is_ok();
        let create_command = |name: &str| {
            let mut command = create_tool_command(format!("{}/{name}", binary_directory.trim()));
            command.current_dir(directory.path()).args(["-D", "data"]);
            if is_root {
                command.uid(NOBODY_ID).gid(NOBODY_ID);
            }
            command
        };
        create_command("initdb").args(["--username=gate", "--auth=trust", "--no-sync", "--encoding=UTF8"]).run();
        let mut server_command = create_command("postgres");
        server_command.args(["-h", "127.0.0.1", "-k", "", "-F", "-p", &port.to_string()]);
        let (url, mut process) =
            (format!("postgres://gate@127.0.0.1:{port}/postgres"), ChildProcess::start(server_command));
        process.wait_until("PostgreSQL to accept connections", || {
            create_psql_command(&url).args(["-c", "SELECT"]).try_run().is_ok()
        });
        Self { url, process, _directory: directory }
    }

    #[track_caller]
    pub fn run_sql(&self, sql: &str) -> String {
        self.create_psql_command().args(["-c", sql]).run().trim().into()
    }

    pub fn create_psql_command(&self) -> Command {
        create_psql_command(&self.url)
    }
}

fn create_psql_command(url: &str) -> Command {
    let mut command = create_tool_command("psql");
    command.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", url]);
    command
}

impl Drop for PostgresServer {
    /// Sends SIGQUIT, which does not wait for clients. SIGKILL would leak the worker processes and the shared memory.
    fn drop(&mut self) {
        let _ = create_tool_command("sh").args(["-c", &format!("kill -QUIT {}", self.process.id())]).try_run();
        self.process.wait();
    }
}
