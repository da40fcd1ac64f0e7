//! The `/feed/*` routes, from which the gate polls new records and incident state. They are the runner's only interface
//! to the gate.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};

use actix_web::error::ErrorInternalServerError;
use actix_web::web::{self, Data, Path, Query, ServiceConfig};
use actix_web::{HttpResponse, Result};
use serde::Deserialize;
use understudy_intake::IncidentReader;
use understudy_storage::DataDirectory;

use super::auth::AuthGuard;

const PAGE_SIZE_BYTES: usize = 1 << 20;

/// Serves records from `shadow.jsonl`, and incidents from the incident index.
pub struct GateFeed {
    directory: DataDirectory,
    incidents: IncidentReader,
}

#[derive(Deserialize)]
struct OffsetQuery {
    after: u64,
}

pub fn configure_routes(config: &mut ServiceConfig) {
    config
        .route("/feed/records", web::get().to(serve_records))
        .route("/feed/incidents/{id}", web::get().to(serve_incident));
}

/// Responds with complete lines of `shadow.jsonl` starting at the byte offset `after`, or with 416 if no line starts
/// there.
async fn serve_records(_: AuthGuard, query: Query<OffsetQuery>, feed: Data<GateFeed>) -> Result<HttpResponse> {
    Ok(match web::block(move || feed.read_record_page(query.after)).await?? {
        Some(lines) => HttpResponse::Ok().content_type("application/jsonl").body(lines),
        None => HttpResponse::RangeNotSatisfiable().body("`after` is not the offset of a line in shadow.jsonl.\n"),
    })
}

/// Responds with the incident as JSON, or with `null` if it is unknown.
async fn serve_incident(_: AuthGuard, id: Path<String>, feed: Data<GateFeed>) -> Result<HttpResponse> {
    Ok(HttpResponse::Ok().json(feed.incidents.find_incident(id.into_inner()).await.map_err(ErrorInternalServerError)?))
}

impl GateFeed {
    pub fn new(directory: DataDirectory, incidents: IncidentReader) -> Self {
        Self { directory, incidents }
    }

    /// Reads about `PAGE_SIZE_BYTES` of complete lines from the byte offset `after`. Returns `None` if `after` is not
    /// the start of a line.
    fn read_record_page(&self, after: u64) -> io::Result<Option<Vec<u8>>> {
        let mut file = match File::open(self.directory.get_shadow_log_path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((after == 0).then(Vec::new)),
            result => BufReader::new(result?),
        };
        if let Some(newline_offset) = after.checked_sub(1) {
            file.seek(SeekFrom::Start(newline_offset))?;
            if !file.fill_buf()?.starts_with(b"\n") {
                return Ok(None);
            }
            file.consume(1);
        }
        let (mut page, mut complete_byte_count) = (Vec::new(), 0);
        while complete_byte_count < PAGE_SIZE_BYTES && file.read_until(b'\n', &mut page)? > 0 && page.ends_with(b"\n") {
            complete_byte_count = page.len();
        }
        page.truncate(complete_byte_count);
        Ok(Some(page))
    }
}
