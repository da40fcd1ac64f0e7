//! Brings the `verdicts` table and the counter up to date.

use anyhow::Result;
use understudy_core::promotion::Demotion;
use understudy_core::scoring::VerdictSummary;

use super::batch::{ScoredIncident, ScoringBatch, ScoringContext};
use super::loader::BatchLoader;
use crate::database::incidents;
use crate::database::span::Span;
use crate::database::verdicts::{self, EncodedVerdict};
use crate::metadata::StateMetadata;
use crate::pipeline::run_pipeline;
use crate::store::FactStore;

/// The database changes for one batch.
#[derive(Default)]
struct VerdictChanges {
    verdicts: Vec<EncodedVerdict>,
    counted_record_ids: Vec<i64>,
    hidden_incident_ids: Vec<i64>,
}

/// Scores the invalidated incidents, and adds their final verdicts to the counter in `metadata`. Returns the demotions
/// that their dangerous rows cause and that are not recorded yet.
pub fn update_verdicts(store: &FactStore, metadata: &mut StateMetadata) -> Result<Vec<Demotion>> {
    let (mut counter, mut demotions) = (metadata.counter.clone(), Vec::new());
    let (connection, now) = (store.get_connection(), metadata.now);
    let (loader, context) =
        (BatchLoader::new(store, &metadata.annotations.reviews), ScoringContext::load(store, metadata)?);
    let encode_verdicts = |ScoredIncident { incident, rows, .. }: ScoredIncident| {
        let rows = rows.into_iter().zip(&incident.record_keys).zip(0..);
        Vec::from_iter(rows.map(|((row, &key), position)| (EncodedVerdict::new(&row, key.id, position), key, row)))
    };
    let score_batch = |batch: ScoringBatch| {
        let mut changes = VerdictChanges {
            hidden_incident_ids: batch.hidden_ids.iter().copied().collect(),
            ..VerdictChanges::default()
        };
        for (verdict, key, row) in context.score_batch(batch, encode_verdicts)?.into_iter().flatten() {
            let summary = VerdictSummary::from_row(&row, &metadata.settings.scoring, now);
            counter.add_series(&summary);
            if summary.is_final && !key.is_counted {
                counter.count_row(&summary);
                changes.counted_record_ids.push(key.id);
            }
            demotions.extend(context.demotions().find_new_demotion(&row, now));
            changes.verdicts.push(verdict);
        }
        Ok(changes)
    };
    let save_changes = |changes: VerdictChanges| {
        changes.hidden_incident_ids.into_iter().try_for_each(|id| verdicts::delete_for_incident(connection, id))?;
        incidents::mark_counted(connection, &changes.counted_record_ids)?;
        Ok(changes.verdicts.iter().try_for_each(|verdict| verdict.save(connection))?)
    };
    run_pipeline(loader.load_batches(list_invalid_incidents(store, &loader)?), score_batch, save_changes)?;
    metadata.counter = counter;
    Ok(demotions)
}

/// Returns the span and the row id of each incident whose verdicts may have changed. An incident can repeat.
fn list_invalid_incidents(store: &FactStore, loader: &BatchLoader) -> Result<Vec<(Span, i64)>> {
    let (connection, mut invalid_incidents) = (store.get_connection(), Vec::new());
    for span in store.invalidation().iter_spans() {
        invalid_incidents.extend(incidents::list_overlapping(connection, loader.extend_to_dependencies(span)?)?);
    }
    for id in store.invalidation().incident_ids() {
        invalid_incidents.extend(
            incidents::list_by_id_range(connection, id, id)?.into_iter().map(|(header, ..)| (header.span, header.id)),
        );
    }
    Ok(invalid_incidents)
}
