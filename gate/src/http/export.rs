//! Serves the ledger as JSON Lines, and the Prometheus metrics.

use actix_web::HttpResponse;
use actix_web::web::{Bytes, Data, Query};
use futures::stream;
use prometheus::{IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use serde::Deserialize;
use strum::VariantArray;
use understudy_core::ledger::WriteStatus;
use understudy_gate_engine::{Engine, Error};

use super::error::ApiResult;
use crate::access::Identity;

#[derive(Deserialize)]
pub struct OffsetQuery {
    /// The `seq` of the last line that the client has already read.
    #[serde(default)]
    after: u64,
}

/// Allows only the ledger reader and approvers, because the ledger contains the diffs of all callers.
fn check_read_permission(identity: &Identity) -> Result<(), Error> {
    if matches!(identity, Identity::LedgerReader) { Ok(()) } else { identity.require_approver().map(drop) }
}

pub async fn export_ledger(identity: Identity, query: Query<OffsetQuery>, engine: Data<Engine>) -> ApiResult {
    check_read_permission(&identity)?;
    let pages = stream::try_unfold((engine, query.after), async |(engine, after_seq)| {
        let lines = engine.get_reader().export_lines(after_seq).await?;
        let text: String = lines
            .iter()
            .map(|line| serde_json::to_string(line).expect("a ledger entry is serializable") + "\n")
            .collect();
        Ok::<_, Error>(lines.last().map(|last_line| (Bytes::from(text), (engine, last_line.seq))))
    });
    Ok(HttpResponse::Ok().content_type("application/jsonl").streaming(pages))
}

pub async fn export_metrics(identity: Identity, engine: Data<Engine>) -> ApiResult {
    check_read_permission(&identity)?;
    let (registry, invariant) = (Registry::new(), "metric names are valid and unique");
    let writes =
        IntGaugeVec::new(Opts::new("understudy_gate_writes", "Writes in the ledger"), &["status"]).expect(invariant);
    for &status in WriteStatus::VARIANTS {
        writes.with_label_values(&[status.to_string()]).set(engine.get_reader().count_writes(status).await?);
    }
    registry.register(Box::new(writes)).expect(invariant);
    for (name, help, value) in [
        (
            "understudy_gate_stopped",
            "Whether all writes are stopped",
            engine.get_reader().get_active_stop().await?.is_some(),
        ),
        ("understudy_gate_standings_usable", "Whether promotion.json is fresh", engine.get_promotion_status().is_ok()),
    ] {
        let gauge = IntGauge::new(name, help).expect(invariant);
        gauge.set(value.into());
        registry.register(Box::new(gauge)).expect(invariant);
    }
    let text = TextEncoder::new().encode_to_string(&registry.gather()).expect(invariant);
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text))
}
