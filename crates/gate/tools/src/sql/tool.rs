//! The SQL tool, which implements [`Tool`] for any [`Database`] backend.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use understudy_config::gate::SqlToolConfig;
use understudy_gate_engine::{ResultState, Tool, ToolCall, ToolError, ToolSpec, WriteOutcome, WritePlan, WriteRecord};

use super::database::{Database, MAX_ROWS, TransactionResult, build_row_limit_error};
use super::postgres::PostgresDatabase;
use super::snapshot::RowsSnapshot;
use super::sqlite::SqliteDatabase;
use super::statement::ParameterizedStatement;

pub struct SqlTool {
    spec: ToolSpec,
    database: Box<dyn Database>,
}

impl SqlTool {
    pub fn new(spec: ToolSpec, config: &SqlToolConfig) -> Result<Self> {
        let build_statement =
            |parameter_prefix| ParameterizedStatement::new(config, &spec, parameter_prefix).map(Arc::new);
        let database: Box<dyn Database> = match (&config.postgres, &config.sqlite) {
            (Some(secret), _) => Box::new(PostgresDatabase::new(secret, build_statement('$')?)?),
            (None, path) => Box::new(SqliteDatabase::new(path.clone().unwrap_or_default(), build_statement('?')?)?),
        };
        Ok(Self { spec, database })
    }
}

#[async_trait]
impl Tool for SqlTool {
    fn get_spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn execute_read(&self, call: &ToolCall) -> Result<Value, ToolError> {
        let rows = self.database.query_rows(&call.arguments).await?;
        if rows.len() > MAX_ROWS { Err(build_row_limit_error()) } else { Ok(rows.into()) }
    }

    async fn plan_write(&self, call: &ToolCall) -> Result<WritePlan, ToolError> {
        match self.database.execute_statement(&call.arguments, None).await? {
            TransactionResult::RolledBack(plan) => Ok(*plan),
            TransactionResult::Committed(_) => {
                unreachable!("a statement is never committed without an expected digest")
            }
        }
    }

    async fn apply_write(&self, call: &ToolCall, approved_plan: &WritePlan) -> WriteOutcome {
        match self.database.execute_statement(&call.arguments, Some(&approved_plan.precondition_digest)).await {
            Ok(TransactionResult::Committed(outcome)) => outcome,
            Ok(TransactionResult::RolledBack(_)) => WriteOutcome::new_stale(),
            Err(tool_error) => tool_error.into(),
        }
    }

    async fn check_result(
        &self,
        applied_write: &WriteRecord,
        later_writes: &[WriteRecord],
    ) -> Result<ResultState, ToolError> {
        let Some(plan) = &applied_write.plan else { return Ok(ResultState::Uncertain) };
        let Ok(snapshot) = RowsSnapshot::deserialize(&plan.tool_state) else {
            let mut diffs = later_writes.iter().filter_map(|write| Some(&write.plan.as_ref()?.diff));
            let may_be_changed =
                diffs.any(|diff| diff.entity_type == plan.diff.entity_type && diff.operation != "insert");
            return Ok(if may_be_changed { ResultState::Uncertain } else { ResultState::Present });
        };
        let rows = self.database.read_rows(snapshot.get_keys().to_vec()).await?;
        Ok(ResultState::from_presence(snapshot.matches_rows(&rows, &plan.fields)))
    }
}
