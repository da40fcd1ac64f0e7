//! The `coverage` table.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, Result};
use understudy_core::evidence::Coverage;
use understudy_core::scoring::{ScoringRules, coalesce_coverage};

use super::json::{decode_json, encode_json, to_corruption_error};
use super::span::Span;

/// Adds `intervals` to those of `cluster`. An interval that lies within another of its day is dropped.
pub fn save_intervals(connection: &Connection, cluster: &str, intervals: &[Coverage]) -> Result<()> {
    let mut spans_by_key = BTreeMap::<_, Vec<_>>::new();
    for Coverage { source, from, to, namespace, inferred } in
        intervals.iter().filter(|interval| interval.from <= interval.to)
    {
        let key = (source, namespace.as_deref().unwrap_or_default(), inferred, from.date_naive());
        let Span { start, end } = Span::new(*from, *to);
        spans_by_key.entry(key).or_default().push((start, end));
    }
    let mut select = connection.prepare_cached(
        "SELECT data FROM coverage WHERE (cluster, source, namespace, inferred, day) = (?, ?, ?, ?, ?)",
    )?;
    let mut upsert = connection.prepare_cached(
        "INSERT INTO coverage VALUES (?, ?, ?, ?, ?, ?6) ON CONFLICT DO UPDATE SET data = ?6 WHERE data != ?6",
    )?;
    for ((source, namespace, inferred, date), mut spans) in spans_by_key {
        let (source, day) = (<&str>::from(source), date.to_epoch_days());
        let stored: Option<Vec<(i64, i64)>> = select
            .query_one((cluster, source, namespace, inferred, day), |row| decode_json(row.get_ref(0)?.as_str()?))
            .optional()?;
        spans.extend(stored.unwrap_or_default());
        spans.sort_by_key(|&(start, end)| (start, Reverse(end)));
        spans.dedup_by(|(_, next_end), (_, end)| next_end <= end);
        upsert.execute((cluster, source, namespace, inferred, day, encode_json(&spans)))?;
    }
    Ok(())
}

/// Loads the coverage of each stored cluster name, with its intervals merged under `rules`.
pub fn load_all(connection: &Connection, rules: &ScoringRules) -> Result<BTreeMap<String, Vec<Coverage>>> {
    let mut query = connection.prepare("SELECT cluster, source, namespace, inferred, data FROM coverage")?;
    let mut coverage: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for row in query.query_map([], |row| <(String, String, String, bool, String)>::try_from(row))? {
        let (cluster, source, namespace, inferred, spans_json) = row?;
        let (source, namespace) =
            (source.parse().map_err(to_corruption_error)?, Some(namespace).filter(|name| !name.is_empty()));
        let times = decode_json::<Vec<_>>(&spans_json)?.into_iter().map(|(start, end)| Span { start, end }.to_times());
        let intervals = times.map(|(from, to)| Coverage { source, from, to, namespace: namespace.clone(), inferred });
        coverage.entry(cluster).or_default().extend(coalesce_coverage(intervals, rules));
    }
    Ok(coverage.into_iter().map(|(cluster, intervals)| (cluster, coalesce_coverage(intervals, rules))).collect())
}
