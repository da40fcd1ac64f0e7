//! Handlers for the approval page, which uses HTML forms and no JavaScript.

use actix_web::http::StatusCode;
use actix_web::http::header::LOCATION;
use actix_web::web::{Data, Form, Path};
use actix_web::{HttpResponse, ResponseError};
use askama::Template;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use understudy_core::ledger::WriteStatus;
use understudy_gate_engine::{Engine, Error};

use super::error::{ApiError, ApiResult};
use super::view::{IndexSection, MAX_INDEX_DIFF_LINES, PageTemplate, WriteCard};
use crate::access::{Approver, Identity};
use crate::write_command::WriteCommand;

const MAX_CARDS_PER_STATUS: u32 = 25;
const MAX_RECENT_WRITES: u32 = 30;

#[derive(Deserialize)]
pub struct CommandForm<T> {
    form_token: String,
    #[serde(rename = "order")]
    command: T,
    #[serde(default)]
    reason: String,
    /// The `id` of the stop that was active when the page was rendered.
    stop_id: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SwitchCommand {
    Stop,
    Resume,
}

impl<T> CommandForm<T> {
    fn verify_form_token(&self, approver: &Approver) -> Result<(), Error> {
        let is_valid = bool::from(self.form_token.as_bytes().ct_eq(approver.form_token.as_bytes()));
        let build_forbidden_error =
            || Error::Forbidden("`form_token` is invalid or predates a restart; reload the page".into());
        is_valid.ok_or_else(build_forbidden_error)
    }
}

pub async fn get_stylesheet() -> HttpResponse {
    HttpResponse::Ok().content_type("text/css").body(include_str!("../../templates/gate.css"))
}

pub async fn get_index_page(identity: Identity, engine: Data<Engine>) -> ApiResult {
    render_page(identity.require_approver()?, None, None, &engine).await
}

pub async fn get_write_page(identity: Identity, key: Path<String>, engine: Data<Engine>) -> ApiResult {
    render_page(identity.require_approver()?, Some(&key), None, &engine).await
}

pub async fn submit_write_command(
    identity: Identity,
    key: Path<String>,
    form: Form<CommandForm<WriteCommand>>,
    engine: Data<Engine>,
) -> ApiResult {
    let approver = identity.require_approver()?;
    let execution = async {
        form.verify_form_token(approver)?;
        form.command.execute(&engine, &identity, &key, &form.reason).await
    };
    match execution.await {
        Ok(write) => Ok(build_redirect(&format!("/writes/{}", write.get_key()))),
        Err(error) => render_page(approver, Some(&key), Some(error), &engine).await,
    }
}

pub async fn submit_switch_command(
    identity: Identity,
    form: Form<CommandForm<SwitchCommand>>,
    engine: Data<Engine>,
) -> ApiResult {
    let approver = identity.require_approver()?;
    let execution = async {
        form.verify_form_token(approver)?;
        match form.command {
            SwitchCommand::Stop => engine.get_approver_actions().stop_writes(&approver.name, &form.reason).await,
            SwitchCommand::Resume => {
                engine.get_approver_actions().resume_writes(&approver.name, &form.reason, form.stop_id).await
            }
        }
    };
    match execution.await {
        Ok(()) => Ok(build_redirect("/")),
        Err(error) => render_page(approver, None, Some(error), &engine).await,
    }
}

fn build_redirect(path: &str) -> HttpResponse {
    HttpResponse::SeeOther().insert_header((LOCATION, path)).finish()
}

/// Renders the page of the write `key`, or the index page if `key` is `None`. `error` is displayed and sets the status
/// code.
async fn render_page(approver: &Approver, key: Option<&str>, error: Option<Error>, engine: &Engine) -> ApiResult {
    let (mut cards, mut index) = (Vec::new(), None);
    if let Some(key) = key {
        cards.push(WriteCard::from_write(engine.get_reader().load_masked_write(key).await?, usize::MAX, engine).await?);
    } else {
        let mut waiting_count = 0;
        for status in [WriteStatus::Unknown, WriteStatus::Pending] {
            waiting_count += engine.get_reader().count_writes(status).await?;
            for summary in engine.get_reader().list_write_summaries(Some(status), MAX_CARDS_PER_STATUS).await? {
                cards.push(
                    WriteCard::from_write(
                        engine.get_reader().load_masked_write(summary.get_key()).await?,
                        MAX_INDEX_DIFF_LINES,
                        engine,
                    )
                    .await?,
                );
            }
        }
        index = Some(IndexSection {
            omitted_card_count: waiting_count - cards.len() as i64,
            recent_writes: engine.get_reader().list_write_summaries(None, MAX_RECENT_WRITES).await?,
        });
    }
    let api_error = error.map(ApiError::from);
    let status = api_error.as_ref().map_or(StatusCode::OK, ApiError::status_code);
    let page = PageTemplate {
        approver,
        stop: engine.get_reader().get_active_stop().await?,
        error_message: api_error.map(|displayed_error| displayed_error.to_string()),
        cards,
        index,
    };
    Ok(HttpResponse::build(status)
        .content_type("text/html; charset=utf-8")
        .body(page.render().expect("the template renders to a string")))
}
