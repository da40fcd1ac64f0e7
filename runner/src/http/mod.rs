//! The runner's HTTP server: its routes, their state and the health check.

mod alerts;
mod auth;
mod feed;
mod reports;

use std::io;
use std::net::TcpListener;

use actix_web::dev::Server;
use actix_web::web::{self, Data};
use actix_web::{App, HttpResponse, HttpServer};
use understudy_intake::WriterHandle;

pub use self::alerts::WebhookState;
pub use self::auth::Authenticator;
pub use self::feed::GateFeed;
pub use self::reports::ReportState;

/// The state of each group of routes.
pub struct AppState {
    pub authenticator: Authenticator,
    pub webhooks: WebhookState,
    pub reports: ReportState,
    pub feed: GateFeed,
    pub writer: WriterHandle,
}

pub fn build_server(listener: TcpListener, state: AppState) -> io::Result<Server> {
    let (authenticator, webhooks) = (Data::new(state.authenticator), Data::new(state.webhooks));
    let (reports, feed, writer) = (Data::new(state.reports), Data::new(state.feed), Data::new(state.writer));
    let build_app = move || {
        App::new()
            .app_data(authenticator.clone())
            .app_data(webhooks.clone())
            .app_data(reports.clone())
            .app_data(feed.clone())
            .app_data(writer.clone())
            .service(web::resource("/shadow/alert").post(alerts::handle_webhook))
            .service(web::resource(["/healthz", "/readyz"]).get(check_health).head(check_health))
            .service(web::resource("/metrics").get(reports::serve_metrics))
            .service(web::resource(["/", "/reports", "/reports/"]).get(reports::redirect_to_report))
            .service(web::resource("/reports/{name}").get(reports::serve_report))
            .configure(feed::configure_routes)
            .default_service(web::to(|| async {
                HttpResponse::NotFound().body("Send alerts to POST /shadow/alert.\n")
            }))
    };
    // The disk is the bottleneck, so one worker is sufficient, and it is woken only once per synced batch.
    Ok(HttpServer::new(build_app).workers(1).disable_signals().shutdown_timeout(1).listen(listener)?.run())
}

/// Returns 503 if the log files were removed, so that a liveness probe restarts the runner. A full disk does not fail
/// the check, because a runner removed from its Service would receive no webhooks and never detect that writes have
/// recovered.
async fn check_health(writer: Data<WriterHandle>) -> HttpResponse {
    match writer.has_lost_files() {
        true => {
            HttpResponse::ServiceUnavailable().body("A log in the data directory is missing; restart the runner.\n")
        }
        false => HttpResponse::Ok().content_type("text/plain; charset=utf-8").body("ok\n"),
    }
}
