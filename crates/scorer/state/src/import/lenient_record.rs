//! Parses one shadow record leniently, because a third-party runner may have written it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono::Datelike;
use serde::Deserialize;
use serde_json::{Map, Value};
use understudy_core::action::{Action, ActionKind, Proposal};
use understudy_core::incident::IncidentRules;
use understudy_core::kubernetes::Kind;
use understudy_core::record::ShadowRecord;
use understudy_core::{Name, Time, time};

use super::incident_batch::check_record_size;

/// Parses and normalizes the record in `text`. An invalid proposal is not an error: it yields the record of a failed
/// run.
pub fn parse_record(text: &str, rules: &IncidentRules) -> Result<ShadowRecord> {
    check_record_size(text.len())?;
    Ok(normalize_record(parse_strict(text).map_or_else(|| parse_lenient(text), Ok)?, rules))
}

/// The fast path, which deserializes `text` directly. Returns `None` if the record needs [`parse_lenient`]. That
/// includes any record with an empty string, which represents a missing value.
fn parse_strict(text: &str) -> Option<ShadowRecord> {
    let record: ShadowRecord =
        (text.starts_with('{') && !text.contains("\"\"")).then(|| serde_json::from_str(text).ok())??;
    let times = [Some(record.started_at), record.resolved_at, record.finished_at, record.last_read_at];
    times.into_iter().flatten().all(has_valid_year).then_some(record)
}

fn has_valid_year(time: Time) -> bool {
    (0..=9999).contains(&time.year())
}

/// The slow path, which converts between numbers and strings where a field has the wrong type, and removes empty
/// values.
fn parse_lenient(text: &str) -> Result<ShadowRecord> {
    let mut fields: Map<String, Value> = serde_json::from_str(text)?;
    fields.retain(|key, value| key == "proposal" || !is_empty_value(value));
    fields.entry("incident_id").and_modify(coerce_to_string);
    fields.entry("tokens").and_modify(|tokens| *tokens = coerce_to_count(tokens).into());
    if let Some(replicas) = fields.get_mut("target").and_then(|target| target.get_mut("replicas")) {
        *replicas = coerce_to_count(replicas).into();
    }
    fields
        .get_mut("alert")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(Map::values_mut)
        .for_each(coerce_to_string);
    for key in ["started_at", "resolved_at", "finished_at", "last_read_at"] {
        if let Some(time) = fields.get(key).filter(|&text| !time::deserialize(text).is_ok_and(has_valid_year)) {
            bail!("`{key}` is {time}; write a time with its zone, like 2027-01-31T02:10:00Z");
        }
    }
    // Preserve the reason of a `none` or invalid proposal, because it can still claim that the agent acted.
    if let Some(reason) = fields.get("proposal").map(|proposal| proposal["reason"].clone()).filter(Value::is_string) {
        fields.insert("reason".into(), reason);
    }
    let proposal = fields.remove("proposal").map(parse_lenient_proposal).transpose();
    let mut record = ShadowRecord::deserialize(Value::Object(fields))?;
    match proposal {
        Ok(proposal) => record.proposal = proposal,
        Err(error) => mark_run_failed(&mut record, &error),
    }
    Ok(record)
}

fn parse_lenient_proposal(proposal: Value) -> Result<Option<Proposal>> {
    let Some(mut fields) = Option::<Map<String, Value>>::deserialize(proposal)? else { return Ok(None) };
    fields.retain(|_, value| !is_empty_value(value));
    let kind = fields.get("kind").and_then(Value::as_str).context("it has no `kind`")?;
    if kind.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    fields.insert("kind".into(), kind.parse::<ActionKind>()?.as_str().into());
    for key in ["replicas", "revision"] {
        if let Some(number) = fields.get_mut(key) {
            *number = coerce_to_count(number)
                .ok_or_else(|| anyhow!("`{key}` is not a whole number"))?
                .min(u32::MAX.into())
                .into();
        }
    }
    Ok(Some(Proposal::deserialize(Value::Object(fields))?))
}

/// Normalizes the proposal's names to their Kubernetes spelling, and fills in defaults for missing fields.
fn normalize_record(mut record: ShadowRecord, rules: &IncidentRules) -> ShadowRecord {
    if let Some(Some(Proposal { action, reason })) = &mut record.proposal {
        match normalize_action(action) {
            Ok(()) => record.reason = None,
            Err(error) => {
                record.reason = Some(std::mem::take(reason)).filter(|text| !text.is_empty()).or(record.reason);
                mark_run_failed(&mut record, &error);
            }
        }
    }
    // Alertmanager represents a missing end time as the year 1.
    record.resolved_at = record.resolved_at.filter(|&end| end >= record.started_at);
    let cluster = record.alert.get(&*rules.cluster_label).map_or_default(Name::as_str);
    for (field, default) in
        [(&mut record.agent, "external"), (&mut record.agent_version, "unversioned"), (&mut record.cluster, cluster)]
    {
        if field.is_empty() {
            *field = default.into();
        }
    }
    record
}

fn normalize_action(Action { kind, target, .. }: &mut Action) -> Result<()> {
    // Parsing rejects `unclear`, which is valid only in evidence.
    kind.as_str().parse::<ActionKind>()?;
    target.workload_kind = target.workload_kind.as_deref().map(|kind| Kind::normalize_name(kind).into());
    for name in target.namespace.iter_mut().chain([&mut target.workload]) {
        *name = name.trim().to_lowercase().into();
    }
    target.namespace.take_if(|_| kind.is_node_action());
    ensure!(kind.is_node_action() || target.namespace.is_some(), "it has no `namespace`");
    Ok(())
}

/// Replaces the record's proposal with `error`, so that the run counts as failed instead of being dropped.
fn mark_run_failed(record: &mut ShadowRecord, error: &anyhow::Error) {
    (record.proposal, record.error) = (None, Some(format!("unreadable proposal: {error:#}")));
}

fn is_empty_value(value: &Value) -> bool {
    value.is_null() || *value == ""
}

fn coerce_to_string(value: &mut Value) {
    if value.is_number() || value.is_boolean() || value.is_null() {
        *value = if value.is_null() { String::new() } else { value.to_string() }.into();
    }
}

/// Returns the non-negative integer that `value` contains as a number or as a string.
fn coerce_to_count(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn strict_and_lenient_parsing_agree() {
        let valid_record = json!({
            "incident_id": "a", "alert": {"alertname": "Down", "cluster": "prod"}, "started_at": "2027-01-31T02:10:00Z",
            "resolved_at": "2027-01-31T02:30:00Z", "tokens": 7, "agent": "bot", "reason": "Outside.", "error": null,
            "target": {"namespace": "shop", "workload": "web", "replicas": 2},
            "proposal": {
                "kind": "scale", "namespace": "shop", "workload": "web", "workload_kind": "deployment", "replicas": 3,
                "image": "web:1", "reason": "Busy.",
            },
        });
        let mutation_values =
            json!([null, "", " Shop ", "3", 2, 2.0, -1, true, "unclear", "none", "cordon", "+99999-01-01T00:00:00Z"]);
        let (mut random, rules, mut strict_count) = (fastrand::Rng::with_seed(5), IncidentRules::default(), 0);
        for _ in 0..5000 {
            let mut line = valid_record.clone();
            for _ in 0..random.usize(..4) {
                let pointer = random.choice(["", "/proposal", "/proposal", "/target", "/alert"]).unwrap();
                let Some(Value::Object(fields)) = line.pointer_mut(pointer) else { continue };
                let Some(key) = random.choice(fields.keys()).cloned() else { continue };
                match random.choice(mutation_values.as_array().unwrap()).filter(|_| random.u8(..4) > 0) {
                    Some(value) => fields.insert(key, value.clone()),
                    None => fields.remove(&key),
                };
            }
            if let Some(record) = parse_strict(&line.to_string()) {
                strict_count += 1;
                assert_eq!(
                    normalize_record(record, &rules),
                    normalize_record(parse_lenient(&line.to_string()).unwrap(), &rules),
                    "{line}"
                );
            }
        }
        assert!((1000..4000).contains(&strict_count), "{strict_count}");
    }
}
