//! Signal handling for graceful shutdown.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

const SIGXFSZ: i32 = 25;

/// Returns a future that completes on SIGTERM or SIGINT. The handlers are installed by this call and not by the first
/// poll, so call it before serving.
pub fn listen_for_signal() -> io::Result<impl Future<Output = ()> + Send + use<>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // SIGXFSZ terminates the process by default. With a handler, a write beyond `ulimit -f` returns an error instead,
    // as it does on a full disk.
    drop(signal(SignalKind::from_raw(SIGXFSZ))?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
