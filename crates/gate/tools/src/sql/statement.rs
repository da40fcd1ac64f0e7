//! Database-independent handling of a statement: binds its named parameters and converts its effects to a plan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use regex::{Captures, Regex};
use serde_json::{Value, json};
use understudy_config::gate::SqlToolConfig;
use understudy_core::ledger::{Diff, EntityFields};
use understudy_gate_engine::{CheckFailure, ToolSpec, WritePlan, compute_digest};

use super::effects::StatementEffects;
use super::snapshot::RowsSnapshot;
use crate::arguments::{format_as_text, is_argument_declared};

/// Captures a `:name` parameter. The other alternatives skip colons in strings, quoted identifiers, comments and casts.
const TOKEN_PATTERN: &str = r#"(?s)'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|::|:([A-Za-z_]\w*)"#;
const VOLATILE_PLACEHOLDER: &str = "(set at the write)";

pub struct ParameterizedStatement {
    config: SqlToolConfig,
    /// The SQL text, with named parameters replaced by numbered ones.
    text: String,
    parameters: Vec<String>,
}

impl ParameterizedStatement {
    /// Parses `config.statement`. `parameter_prefix` precedes each parameter number: `$` for PostgreSQL and `?` for
    /// SQLite.
    pub fn new(config: &SqlToolConfig, spec: &ToolSpec, parameter_prefix: char) -> Result<Self> {
        let mut parameters: Vec<String> = Vec::new();
        let source_sql = config.statement.trim().trim_end_matches(';');
        let text = Regex::new(TOKEN_PATTERN)?.replace_all(source_sql, |token: &Captures| {
            let Some(name) = token.get(1).map(|name| name.as_str()) else { return token[0].to_owned() };
            let existing = parameters.iter().position(|existing| existing == name);
            parameters.extend(existing.is_none().then(|| name.into()));
            format!("{parameter_prefix}{}", existing.map_or(parameters.len(), |index| index + 1))
        });
        for name in &parameters {
            ensure!(is_argument_declared(spec, name), "sql.statement has :{name}; declare it under arguments");
        }
        Ok(Self { config: config.clone(), text: text.into(), parameters })
    }

    /// Returns the SQL text, with numbered parameters.
    pub fn get_text(&self) -> &str {
        &self.text
    }

    /// Returns the name of the table that the statement writes to.
    pub fn get_table(&self) -> &str {
        &self.config.table
    }

    /// Returns the value in `arguments` for each numbered parameter. An omitted argument is null.
    pub fn get_parameter_values<'a>(&self, arguments: &'a Value) -> Vec<&'a Value> {
        self.parameters.iter().map(|name| &arguments[name]).collect()
    }

    pub fn build_plan(&self, effects: StatementEffects) -> WritePlan {
        let StatementEffects { key_columns, old_rows, new_rows, other_table_changes, .. } = effects.clone();
        let SqlToolConfig { table, volatile, also_changes, .. } = &self.config;
        let format_row_id = |row: &EntityFields| match &key_columns
            .iter()
            .map(|column| row.get(column).unwrap_or(&Value::Null))
            .collect::<Vec<_>>()[..]
        {
            [single_value] => format_as_text(single_value),
            values => json!(values).to_string(),
        };
        let (row_count, key_is_volatile) =
            (old_rows.len() + new_rows.len(), key_columns.iter().any(|column| volatile.contains(column)));
        let old_state: BTreeMap<_, _> = old_rows.into_iter().map(|row| (format_row_id(&row), row)).collect();
        let mut new_state = BTreeMap::new();
        for (number, mut row) in (1..).zip(new_rows) {
            let id = Some(format_row_id(&row)).filter(|id| !key_is_volatile || old_state.contains_key(id));
            row.iter_mut()
                .filter(|(column, _)| volatile.contains(column))
                .for_each(|(_, value)| *value = VOLATILE_PLACEHOLDER.into());
            new_state.insert(id.unwrap_or_else(|| format!("new {number}")), row);
        }
        let mut check_failures = Vec::new();
        if old_state.len() + new_state.len() != row_count {
            check_failures.push(CheckFailure::new("count", "its rows cannot be told apart by their primary key"));
        }
        for other_table in other_table_changes.keys().filter(|other_table| {
            !also_changes.iter().any(|allowed_table| allowed_table.eq_ignore_ascii_case(other_table))
        }) {
            check_failures.push(CheckFailure::new(
                "tables",
                format!("it would change {other_table}, which is not in sql.also_changes"),
            ));
        }
        let affected_ids: BTreeSet<_> = old_state.keys().chain(new_state.keys()).cloned().collect();
        let warnings: Vec<_> = other_table_changes
            .iter()
            .map(|(table, row_count)| format!("It also changes {row_count} rows of {table}."))
            .collect();
        let mut plan = WritePlan::from_diff(Diff {
            operation: self.text.split_whitespace().next().unwrap_or_default().to_lowercase(),
            entity_type: table.clone(),
            affected_ids: affected_ids.into_iter().collect(),
            old_state,
            new_state,
            metadata: [("warnings".into(), warnings.into())].into_iter().collect(),
            ..Diff::default()
        });
        plan.fields.retain(|column| !volatile.contains(column));
        // A primary key that is generated when the write is applied is unknown here, so its row cannot be read back.
        let has_known_keys =
            !key_is_volatile || plan.diff.new_state.keys().all(|id| plan.diff.old_state.contains_key(id));
        plan.tool_state = json!(has_known_keys.then(|| RowsSnapshot::new(&effects, &plan.fields)));
        WritePlan {
            precondition_digest: compute_digest(&(
                &plan.precondition_digest,
                &self.text,
                other_table_changes,
                &check_failures,
            )),
            check_failures,
            ..plan
        }
    }
}
