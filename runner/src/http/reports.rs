//! Serves the scorer's report files, read-only, and the Prometheus metrics.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::body::SizedStream;
use actix_web::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, X_CONTENT_TYPE_OPTIONS};
use actix_web::web::{Data, Path};
use tokio::fs;
use tokio_util::io::ReaderStream;
use understudy_storage::METRICS_PUSHED_FILE_NAME;

use super::auth::AuthGuard;
use crate::metrics::Metrics;

const TEXT_CONTENT_TYPE: &str = "text/plain; charset=utf-8";
/// The files that may be served, with their content types. This is an allowlist because the scorer stores its state in
/// the same directory.
const REPORT_FILES: [(&str, &str); 5] = [
    ("report.html", "text/html; charset=utf-8"),
    ("report.md", TEXT_CONTENT_TYPE),
    ("verdicts.csv", "text/csv; charset=utf-8"),
    ("summary.csv", "text/csv; charset=utf-8"),
    ("promotion.json", "application/json"),
];
/// Reports quote text from alerts and models. If that text were ever rendered as markup, this policy would prevent it
/// from loading or sending data.
const REPORT_SECURITY_POLICY: &str = "sandbox allow-scripts allow-downloads allow-popups; default-src 'none'; img-src data:; \
    style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'";

pub struct ReportState {
    directory: Option<PathBuf>,
    metrics: Arc<Metrics>,
}

impl ReportState {
    /// `directory` is the scorer's output directory, or `None` if the runner serves no reports.
    pub fn new(directory: Option<PathBuf>, metrics: Arc<Metrics>) -> Self {
        Self { directory, metrics }
    }
}

pub(super) async fn redirect_to_report() -> HttpResponse {
    HttpResponse::Found().insert_header((LOCATION, "/reports/report.html")).finish()
}

pub(super) async fn serve_report(_: AuthGuard, name: Path<String>, state: Data<ReportState>) -> HttpResponse {
    let build_not_found = |message: String| HttpResponse::NotFound().content_type(TEXT_CONTENT_TYPE).body(message);
    let Some(directory) = &state.directory else {
        return build_not_found(
            "This runner serves no reports. Start it with --reports and the scorer's --out directory.\n".into(),
        );
    };
    let Some(&(name, content_type)) = REPORT_FILES.iter().find(|(file_name, _)| *file_name == name.as_str()) else {
        return build_not_found(format!(
            "The available reports are {}.\n",
            REPORT_FILES.map(|(name, _)| name).join(", ")
        ));
    };
    // Stream the file, because a report of a long history can be larger than the rest of the runner's memory.
    let open_report = async {
        let file = fs::File::open(directory.join(name)).await?;
        io::Result::Ok(SizedStream::new(file.metadata().await?.len(), ReaderStream::with_capacity(file, 256 << 10)))
    };
    match open_report.await {
        Ok(body) => (HttpResponse::Ok().content_type(content_type))
            .insert_header((CONTENT_SECURITY_POLICY, REPORT_SECURITY_POLICY))
            .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
            .insert_header((CACHE_CONTROL, "no-store"))
            .body(body),
        Err(error) if error.kind() == ErrorKind::NotFound => build_not_found(format!(
            "{name} does not exist yet. Run the scorer with --out {} to create it.\n",
            directory.display()
        )),
        Err(error) => HttpResponse::InternalServerError()
            .content_type(TEXT_CONTENT_TYPE)
            .body(format!("Cannot read {name}: {error}\n")),
    }
}

/// Responds with the runner's metrics, followed by the scorer's unless the scorer pushes them to a Pushgateway.
pub(super) async fn serve_metrics(_: AuthGuard, state: Data<ReportState>) -> HttpResponse {
    let mut text = state.metrics.encode_text();
    if let Some(directory) = &state.directory
        && matches!(fs::try_exists(directory.join(METRICS_PUSHED_FILE_NAME)).await, Ok(false))
    {
        match fs::read_to_string(directory.join("metrics.prom")).await {
            Ok(scorer_metrics) => text.push_str(&scorer_metrics),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => tracing::warn!(%error, "cannot read the scorer's metrics.prom"),
        }
    }
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}
