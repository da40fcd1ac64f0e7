//! Writes warnings and progress to standard error, so that standard output can be piped.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use understudy_core::escape::escape_line;
use understudy_evidence::FileReport;

/// Prints `message` as a warning, with secrets redacted and control characters escaped.
pub fn print_warning(message: String) {
    let _ = writeln!(io::stderr(), "warning: {}", escape_line(&understudy_redact::redact_text(&message)));
}

pub fn print_file_warnings(files: &[FileReport]) {
    files.iter().filter(|file| file.has_warnings()).for_each(|file| print_warning(file.to_string()));
}

/// Calls `read` with a callback that receives the number of bytes consumed. Shows a spinner if standard error is a
/// terminal, and otherwise prints a line every `LOG_INTERVAL_SECONDS`.
pub fn run_with_progress<T>(read: impl FnOnce(&(dyn Fn(u64) + Sync)) -> T) -> T {
    const LOG_INTERVAL_SECONDS: u64 = 5;
    let style = ProgressStyle::with_template("{spinner} reading evidence: {bytes} at {bytes_per_sec}");
    let spinner = ProgressBar::no_length().with_style(style.expect("the progress template is a valid constant"));
    let (is_redirected, logged_intervals) = (!io::stderr().is_terminal(), AtomicU64::new(0));
    let result = read(&|byte_count| {
        spinner.inc(byte_count);
        let elapsed_intervals = spinner.elapsed().as_secs() / LOG_INTERVAL_SECONDS;
        if is_redirected && logged_intervals.fetch_max(elapsed_intervals, Ordering::Relaxed) < elapsed_intervals {
            let _ = writeln!(io::stderr(), "reading evidence: {} so far", HumanBytes(spinner.position()));
        }
    });
    spinner.finish_and_clear();
    result
}
