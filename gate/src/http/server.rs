//! The server's routes, body limits and response headers.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::error::InternalError;
use actix_web::middleware::DefaultHeaders;
use actix_web::web::{self, Data, JsonConfig, PayloadConfig};
use actix_web::{App, HttpResponse, HttpServer, ResponseError};
use serde_json::json;
use understudy_gate_engine::Engine;

use super::{api, export, mcp, page};
use crate::access::Authenticator;

const MAX_BODY_BYTES: usize = 2 << 20;
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'";

pub fn build_server(listener: TcpListener, engine: Arc<Engine>, authenticator: Authenticator) -> io::Result<Server> {
    let shutdown_timeout_seconds = engine.get_config().gate.timeout.as_secs() + 1;
    let (engine, authenticator) = (Data::from(engine), Data::new(authenticator));
    let build_app = move || {
        let headers = (DefaultHeaders::new().add(("Content-Security-Policy", CONTENT_SECURITY_POLICY)))
            .add(("X-Content-Type-Options", "nosniff"))
            .add(("Cache-Control", "no-store"));
        // Requiring JSON prevents CSRF: forms cannot send it, and cross-origin scripts need a CORS preflight.
        let json_config = JsonConfig::default().limit(MAX_BODY_BYTES).error_handler(|error, _| {
            let body = json!({"error": format!("the body must be application/json of at most 2 MiB: {error}")});
            let response = HttpResponse::build(error.status_code()).json(body);
            InternalError::from_response(error, response).into()
        });
        (App::new()
            .wrap(headers)
            .app_data(engine.clone())
            .app_data(authenticator.clone())
            .app_data(json_config)
            .app_data(PayloadConfig::new(MAX_BODY_BYTES)))
        .service(web::resource(["/healthz", "/readyz"]).get(check_health))
        .service(web::resource("/").get(page::get_index_page).post(page::submit_switch_command))
        .service(web::resource("/gate.css").get(page::get_stylesheet))
        .service(web::resource("/writes/{key}").get(page::get_write_page).post(page::submit_write_command))
        .service(web::resource("/mcp").to(mcp::handle_mcp_request))
        .service(web::resource("/metrics").get(export::export_metrics))
        .service(web::resource("/v1/ledger").get(export::export_ledger))
        .service(web::resource("/v1/tools").get(api::list_tools))
        .service(web::resource("/v1/tools/{name}").post(api::call_tool))
        .service(web::resource("/v1/batch").post(api::call_tool_batch))
        .service(web::resource("/v1/writes").get(api::list_writes))
        .service(web::resource("/v1/writes/{key}").get(api::get_write))
        .service(web::resource("/v1/switch").post(api::set_stop_switch))
        .service(web::resource("/v1/{order}").post(api::execute_write_command))
    };
    Ok(HttpServer::new(build_app)
        .workers(2)
        .disable_signals()
        .shutdown_timeout(shutdown_timeout_seconds)
        .listen(listener)?
        .run())
}

/// Returns 503 if the ledger file is missing or replaced. The route is unauthenticated, so the response omits the path.
async fn check_health(engine: Data<Engine>) -> HttpResponse {
    match engine.check_ledger() {
        Ok(()) => HttpResponse::Ok().body("ok\n"),
        Err(_) => {
            HttpResponse::ServiceUnavailable().body("ledger.sqlite is missing; restore it and restart the gate\n")
        }
    }
}
