//! The [`Engine`], which constructs the components, connects them and is the crate's entry point.

use std::path::Path;
use std::sync::Arc;

use understudy_config::Config;
use understudy_core::promotion::{Demotion, PromotionStatus};

use crate::approver_actions::ApproverActions;
use crate::authorization::WriteAuthorizer;
use crate::call::{CallRequest, Caller};
use crate::class_history::ClassHistory;
use crate::deduplication::Deduplicator;
use crate::error::Error;
use crate::execution::WriteExecutor;
use crate::ledger::{Durability, Ledger};
use crate::ledger_reader::LedgerReader;
use crate::planner::WritePlanner;
use crate::proposal::WriteProposer;
use crate::reconcile::Reconciler;
use crate::registry::ToolRegistry;
use crate::router::{CallResponse, CallRouter};
use crate::runner::{RunnerApi, RunnerReader};
use crate::tool::{Tool, ToolSpec};
use crate::trigger::ExecutionTrigger;
use crate::trust::TrustEvaluator;
use crate::write::WriteRecord;
use crate::write_limits::WriteLimits;

/// Routes tool calls, decides on writes, executes them and records each step in the ledger.
pub struct Engine {
    config: Config,
    ledger: Ledger,
    tools: ToolRegistry,
    runner: Arc<RunnerReader>,
    router: CallRouter,
    executor: Arc<WriteExecutor>,
    reconciler: Reconciler,
    approver_actions: ApproverActions,
    reader: LedgerReader,
}

impl Engine {
    /// Opens the ledger in `directory` and registers `tools`. Writes that the previous process left `executing` become
    /// `unknown`.
    pub async fn open(
        directory: &Path,
        config: Config,
        tools: Vec<Arc<dyn Tool>>,
        runner: Option<Arc<dyn RunnerApi>>,
    ) -> Result<Arc<Self>, Error> {
        let tools = ToolRegistry::new(tools, config.gate.timeout)?;
        let ledger = Ledger::open(directory)?;
        let runner = Arc::new(RunnerReader::new(runner, config.incidents.clone()));
        let reconciler = Reconciler::new(ledger.clone(), tools.clone(), runner.clone(), config.gate.timeout);
        reconciler.recover_interrupted_writes().await?;

        let history = Arc::new(ClassHistory::new(runner.clone(), config.incidents.clone(), config.promotion.clone()));
        let trust =
            Arc::new(TrustEvaluator::new(tools.clone(), runner.clone(), history.clone(), config.promote.clone()));
        let limits = WriteLimits::new(tools.clone(), &config.gate);
        let authorizer = WriteAuthorizer::new(trust.clone(), limits, history.clone());
        let executor = Arc::new(WriteExecutor::new(ledger.clone(), tools.clone(), runner.clone(), authorizer));

        let planner = WritePlanner::new(ledger.clone(), config.danger.clone());
        let deduplicator = Deduplicator::new(ledger.clone(), &tools);
        let proposer = WriteProposer::new(
            ledger.clone(),
            planner,
            deduplicator,
            trust,
            executor.clone(),
            config.gate.expire_after,
        );
        let router =
            CallRouter::new(ledger.clone(), tools.clone(), runner.clone(), proposer, config.runner.cluster.clone());

        let approver_actions = ApproverActions::new(ledger.clone(), history.clone());
        let reader = LedgerReader::new(ledger.clone(), &tools, runner.clone(), history);
        Ok(Arc::new(Self { config, ledger, tools, runner, router, executor, reconciler, approver_actions, reader }))
    }

    pub fn get_config(&self) -> &Config {
        &self.config
    }

    pub fn get_reader(&self) -> &LedgerReader {
        &self.reader
    }

    pub fn get_approver_actions(&self) -> &ApproverActions {
        &self.approver_actions
    }

    pub fn list_tools(&self, caller: &Caller) -> Vec<&ToolSpec> {
        self.tools.list_callable_specs(caller)
    }

    /// Executes a read, or proposes a write. A write also executes if its decision requires no approval or review.
    pub async fn call_tool(&self, caller: &Caller, request: CallRequest) -> Result<CallResponse, Error> {
        self.router.call_tool(caller, request).await
    }

    /// Proposes the write that reverts the applied write `key`.
    pub async fn propose_undo(&self, key: &str, approver: &str) -> Result<WriteRecord, Error> {
        self.router.propose_undo(key, approver).await
    }

    /// Executes the write with `key` at most once, and returns its resulting state.
    pub async fn execute_write(&self, key: &str, trigger: ExecutionTrigger) -> Result<WriteRecord, Error> {
        self.executor.execute_write(key, trigger).await
    }

    /// Runs one reconciliation pass. Call it every few seconds.
    pub async fn reconcile_writes(&self) -> Result<(), Error> {
        self.reconciler.reconcile_writes().await
    }

    pub async fn record_demotion(&self, demotion: Demotion) -> Result<(), Error> {
        self.ledger.record_demotion(demotion).await
    }

    /// Returns the promotion status, or an error message if it is missing or too old to use.
    pub fn get_promotion_status(&self) -> Result<Arc<PromotionStatus>, String> {
        self.runner.get_promotion_status()
    }

    /// Returns an error if the ledger file was deleted or replaced. No write is executed in that state.
    pub fn check_ledger(&self) -> Result<(), Error> {
        self.ledger.check_presence()
    }

    /// Returns the stored read position of the consumer `name`, or 0 if none is stored.
    pub async fn get_cursor(&self, name: &'static str) -> Result<u64, Error> {
        self.ledger.run_transaction(Durability::Normal, move |transaction| transaction.get_metadata(name)).await
    }

    pub async fn set_cursor(&self, name: &'static str, position: u64) -> Result<(), Error> {
        self.ledger
            .run_transaction(Durability::Normal, move |transaction| transaction.set_metadata(name, &position))
            .await
    }
}
