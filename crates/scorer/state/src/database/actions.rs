//! The `reported_writes` table, and the `actions` table with the actions that are derived from `changes`.

use rusqlite::{Connection, OptionalExtension, Result};
use serde::{Deserialize, Serialize};
use understudy_core::Name;
use understudy_core::actor::ActorRules;
use understudy_core::evidence::ObservedAction;

use super::json::{decode_json, encode_json};
use super::span::{NAMESPACE_CONDITION, Span, build_overlap_query};

/// One write, with the actions that its source reported for it. They have the same `source` and `id`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReportedWrite {
    pub actor_basis: ActorBasis,
    pub actions: Vec<ObservedAction>,
}

/// What the `actor` of a reported action is, which determines whether `[actors]` decides its class.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActorBasis {
    User,
    FieldManager,
    /// The source determined the class.
    Fixed,
}

/// A derived action with its JSON encoded.
pub struct EncodedAction {
    namespace: Option<Name>,
    span: Span,
    json: String,
}

/// A row of either table as it was read, so that another thread can parse it.
pub struct ActionRow {
    pub cluster: Name,
    pub json: String,
}

impl ReportedWrite {
    /// Returns the actions, with their actors classified under `rules`.
    pub fn into_classified_actions(mut self, rules: &ActorRules) -> Vec<ObservedAction> {
        for ObservedAction { actor, actor_class, .. } in &mut self.actions {
            *actor_class = match self.actor_basis {
                ActorBasis::User => rules.classify_user(actor),
                ActorBasis::FieldManager => rules.classify_field_manager(actor),
                ActorBasis::Fixed => *actor_class,
            };
        }
        self.actions
    }

    pub fn compute_span(&self) -> Span {
        self.actions.iter().map(compute_action_span).reduce(Span::extend_to).expect("a write has at least one action")
    }

    /// Returns the stored write of `cluster` that has the source and the id of this one.
    pub fn find_stored(&self, connection: &Connection, cluster: &str) -> Result<Option<Self>> {
        let ObservedAction { source, id, .. } = &self.actions[0];
        let mut query = connection
            .prepare_cached("SELECT data FROM reported_writes WHERE cluster = ? AND source = ? AND write_id = ?")?;
        query.query_one((cluster, <&str>::from(source), id), |row| decode_json(row.get_ref(0)?.as_str()?)).optional()
    }

    /// Stores the write, replacing one with the same source and id.
    pub fn save(&self, connection: &Connection, cluster: &str) -> Result<()> {
        let sql = "INSERT INTO reported_writes VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7)
            ON CONFLICT DO UPDATE SET (namespace, start_time, end_time, data) = (?4, ?5, ?6, ?7)";
        let (ObservedAction { source, id, action, .. }, span) = (&self.actions[0], self.compute_span());
        let is_in_one_namespace =
            self.actions.iter().all(|other| other.action.target.namespace == action.target.namespace);
        let namespace = action.target.namespace.as_deref().filter(|_| is_in_one_namespace);
        let parameters = (cluster, <&str>::from(source), id, namespace, span.start, span.end, encode_json(self));
        connection.prepare_cached(sql)?.execute(parameters).map(drop)
    }
}

impl EncodedAction {
    pub fn new(observed: ObservedAction) -> Self {
        Self {
            span: compute_action_span(&observed),
            json: encode_json(&observed),
            namespace: observed.action.target.namespace,
        }
    }

    pub fn save(&self, connection: &Connection, cluster: &str) -> Result<()> {
        let parameters = (cluster, self.namespace.as_deref(), self.span.start, self.span.end, &self.json);
        connection.prepare_cached("INSERT INTO actions VALUES (NULL, ?, ?, ?, ?, ?)")?.execute(parameters).map(drop)
    }
}

fn compute_action_span(observed: &ObservedAction) -> Span {
    Span::new(observed.get_earliest_time(), observed.at)
}

/// Loads the derived actions and the reported writes that overlap `span`, each in insertion order, which is the order
/// of the steps of one write. `namespaces` is a JSON array to which they are restricted.
pub fn load_overlapping(connection: &Connection, span: Span, namespaces: Option<&str>) -> Result<[Vec<ActionRow>; 2]> {
    let load_table = |table| {
        let mut query =
            connection.prepare_cached(&build_overlap_query("id, cluster, data", table, NAMESPACE_CONDITION))?;
        let rows = query.query_map((span.start, span.end, namespaces), |row| {
            Ok((row.get(0)?, ActionRow { cluster: row.get_ref(1)?.as_str()?.into(), json: row.get(2)? }))
        })?;
        let mut rows: Vec<(i64, _)> = rows.collect::<Result<_>>()?;
        rows.sort_by_key(|&(id, _)| id);
        Ok::<_, rusqlite::Error>(rows.into_iter().map(|(_, row)| row).collect())
    };
    Ok([load_table("actions")?, load_table("reported_writes")?])
}

/// Extends `span` to include every action with an imprecise time that crosses one of its ends.
pub fn extend_to_imprecise_actions(connection: &Connection, span: Span) -> Result<Span> {
    let mut extended = span;
    for table in ["actions", "reported_writes"] {
        let mut query = connection.prepare_cached(&build_overlap_query("start_time, end_time", table, "true"))?;
        for time in [span.start, span.end] {
            for crossing in query.query_map([time, time], |row| Span::from_row(row, 0))? {
                extended = extended.extend_to(crossing?);
            }
        }
    }
    Ok(extended)
}

/// Deletes the derived actions of `cluster` whose time is in `span`.
pub fn delete_derived(connection: &Connection, cluster: &str, span: Span) -> Result<()> {
    let sql = format!("DELETE FROM actions WHERE id IN ({})", build_overlap_query("id", "actions", "cluster = ?3"));
    connection.execute(&sql, (span.start, span.end, cluster)).map(drop)
}
