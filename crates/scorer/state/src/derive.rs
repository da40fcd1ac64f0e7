//! Brings the `actions` table up to date with the `changes` table.
//!
//! A checkpoint holds the object states of a few days ago. New facts are usually later than it, so a run replays only
//! those days. An earlier fact makes the run replay the cluster's entire history, one day at a time.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::{Days, NaiveDate, NaiveTime};
use rayon::prelude::*;
use understudy_core::Time;
use understudy_evidence::{ActionDeriver, Checkpoint};

use crate::database::actions::{self, EncodedAction};
use crate::database::changes::{self, FactRow};
use crate::database::json::encode_json;
use crate::database::span::Span;
use crate::database::{incidents, summary_tables};
use crate::pipeline::run_pipeline;
use crate::store::FactStore;

/// The checkpoint precedes the latest fact by at least this long, so that a slightly late export does not invalidate it.
const CHECKPOINT_LAG: Days = Days::new(2);

/// Derives the invalidated actions of every cluster, and invalidates the verdicts that depend on them.
pub fn update_actions(store: &mut FactStore, now: Time) -> Result<()> {
    let mut first_days: BTreeMap<String, NaiveDate> = BTreeMap::new();
    for (name, day) in store.invalidation_mut().take_first_days() {
        let first_day = first_days.entry(store.settings().incidents.resolve_cluster(&name).into()).or_insert(day);
        *first_day = day.min(*first_day);
    }
    for (cluster, first_day) in first_days {
        for span in update_cluster_actions(store, &cluster, first_day, now)? {
            store.invalidation_mut().add_span(span);
        }
    }
    Ok(())
}

/// Replaces the actions of the canonical `cluster` from `first_day` on. Returns the spans whose verdicts are affected.
fn update_cluster_actions(store: &FactStore, cluster: &str, first_day: NaiveDate, now: Time) -> Result<Vec<Span>> {
    let (connection, settings) = (store.get_connection(), store.settings());
    let is_valid = |checkpoint: &Checkpoint| checkpoint.get_next_day().is_none_or(|next_day| next_day <= first_day);
    let checkpoint = summary_tables::load_checkpoint(connection, cluster)?.filter(is_valid).unwrap_or_default();
    let (stored_names, mut days) = (Vec::from_iter(settings.incidents.list_cluster_names(cluster)), BTreeSet::new());
    for name in &stored_names {
        days.extend(changes::list_days(connection, name, checkpoint.get_next_day().unwrap_or(NaiveDate::MIN))?);
    }
    let checkpoint_limit =
        days.range(..=now.date_naive()).next_back().and_then(|last_day| last_day.checked_sub_days(CHECKPOINT_LAG));
    let checkpoint_day = days.iter().copied().rfind(|&day| Some(day) < checkpoint_limit);
    let mut checkpoint_json = encode_json(&checkpoint);

    let replaced_from = first_day.and_time(NaiveTime::MIN).and_utc();
    let replaced_span = Span::new_open_ended(replaced_from);
    let mut affected_spans = vec![actions::extend_to_imprecise_actions(connection, replaced_span)?];
    actions::delete_derived(connection, cluster, replaced_span)?;

    let mut deriver =
        ActionDeriver::new(checkpoint, &store.list_coverage(cluster), &settings.actors, &settings.scoring);
    let load_day = |&day: &NaiveDate| {
        let mut rows = Vec::new();
        stored_names.iter().try_for_each(|name| changes::load_day(connection, name, day, &mut rows))?;
        Ok(rows)
    };
    let derive_day = |rows: Vec<FactRow>| {
        let mut actions = deriver.add_day(rows.into_par_iter().map(FactRow::decode).collect::<Result<_, _>>()?);
        if checkpoint_day.is_some_and(|day| deriver.checkpoint().get_next_day() == day.succ_opt()) {
            checkpoint_json = encode_json(deriver.checkpoint());
        }
        actions.retain(|action| action.at >= replaced_from);
        Ok(actions.into_par_iter().map(EncodedAction::new).collect())
    };
    let save_actions =
        |actions: Vec<EncodedAction>| Ok(actions.iter().try_for_each(|action| action.save(connection, cluster))?);
    run_pipeline(days.iter().map(load_day).chain([Ok(Vec::new())]), derive_day, save_actions)?;

    // An HPA's target applies to its incidents of all times.
    let links = deriver.list_links();
    let previous_links =
        BTreeSet::from_iter(summary_tables::load_links(connection)?.remove(cluster).unwrap_or_default());
    let current_links = BTreeSet::from_iter(links.iter().cloned());
    let changed_hpas: Vec<_> =
        current_links.symmetric_difference(&previous_links).map(|link| &*link.object.name).collect();
    if !changed_hpas.is_empty() {
        affected_spans.extend(incidents::list_hpa_incident_spans(connection, &changed_hpas)?);
    }
    summary_tables::save_derivation(connection, cluster, &links, &checkpoint_json)?;
    Ok(affected_spans)
}
