//! Writes a growing file back to disk while it is still being filled, so that its final sync has little left to do.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const SYNC_INTERVAL: Duration = Duration::from_millis(200);

/// Syncs a file periodically until it is dropped.
///
/// Closing any descriptor of a file releases the process's POSIX locks on it, so this must outlive the connection.
pub struct BackgroundSync {
    stop_sender: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl BackgroundSync {
    pub fn start(path: &Path) -> io::Result<Self> {
        let (file, (stop_sender, stop_receiver)) = (File::open(path)?, mpsc::channel());
        let thread = thread::spawn(move || {
            while stop_receiver.recv_timeout(SYNC_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // The commit syncs through its own descriptor, which reports any error again.
                _ = file.sync_data();
            }
        });
        Ok(Self { stop_sender, thread: Some(thread) })
    }
}

impl Drop for BackgroundSync {
    fn drop(&mut self) {
        _ = self.stop_sender.send(());
        self.thread.take().map(JoinHandle::join);
    }
}
