//! Reserves ports, and manages child processes that are killed when their handle is dropped.

use std::fs;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use tempfile::NamedTempFile;

use crate::command::panic_on_spawn_error;
use crate::{CommandRunExt, create_tool_command, http, wait_for_value, wait_until};

/// Reserves a loopback address until this program exits, including while no server is listening on it.
pub fn reserve_address() -> SocketAddr {
    // Binding the UDP port with the same number stops other test processes from choosing the TCP port, and leaves the
    // TCP port free for the server.
    static RESERVED_SOCKETS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    wait_for_value("a free port", || {
        // This range is below the ephemeral ports that the kernel assigns to outgoing connections.
        let address = SocketAddr::from(([127, 0, 0, 1], fastrand::u16(10_000..32_000)));
        let reservation = UdpSocket::bind(address).ok()?;
        // Probe by connecting, because a child that another thread is spawning could briefly inherit a listening
        // socket.
        TcpStream::connect(address).err()?;
        RESERVED_SOCKETS.lock().expect("the port reservation mutex is poisoned").push(reservation);
        Some(address)
    })
}

/// A child process whose output goes to a temporary log file. Dropping this value kills the process.
#[derive(Debug)]
pub struct ChildProcess {
    command: Command,
    child: Child,
    log_file: NamedTempFile,
}

impl ChildProcess {
    pub fn start(mut command: Command) -> Self {
        let log_file = tempfile::Builder::new().append(true).tempfile().expect("failed to create a temporary log file");
        let clone_log_file = || log_file.as_file().try_clone().expect("failed to duplicate the log file descriptor");
        command.stdin(Stdio::null()).stdout(clone_log_file()).stderr(clone_log_file());
        Self { child: spawn_child(&mut command), command, log_file }
    }

    /// Starts `command` and waits until `readiness_url` returns status 200.
    #[track_caller]
    pub fn start_server(command: Command, readiness_url: &str) -> Self {
        let mut process = Self::start(command);
        process.wait_until(readiness_url, || http::is_up(readiness_url));
        process
    }

    /// Like [`wait_until`], but panics immediately if the process exits.
    #[track_caller]
    pub fn wait_until(&mut self, description: &str, mut condition: impl FnMut() -> bool) {
        wait_until(description, || {
            let exit_status = self.poll_exit_status();
            assert!(
                exit_status.is_none(),
                "{} exited ({exit_status:?}) while waiting for {description}",
                self.command.get_program().display()
            );
            condition()
        });
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns the standard output and standard error written so far, including those from before any restart.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file.path()).unwrap_or_default()).into()
    }

    /// Sends SIGKILL and waits for the process to exit.
    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("failed to kill the child process");
    }

    /// Sends SIGTERM and waits for the process to exit.
    pub fn terminate(&mut self) -> ExitStatus {
        if self.poll_exit_status().is_none() {
            create_tool_command("sh").args(["-c", &format!("kill {}", self.id())]).run();
        }
        self.wait()
    }

    /// Waits for the process to exit, without sending a signal.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for_value("the process to exit", || self.poll_exit_status())
    }

    /// Kills the process, if it is running, and runs the same command again.
    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn_child(&mut self.command);
    }

    fn poll_exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("failed to poll the exit status of the child process")
    }
}

fn spawn_child(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic_on_spawn_error(command, &error))
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- last log lines of {}", self.command.get_program().display());
            let log = self.read_log();
            let lines: Vec<_> = log.lines().collect();
            lines[lines.len().saturating_sub(12)..].iter().for_each(|line| eprintln!("{line:.300}"));
        }
    }
}
