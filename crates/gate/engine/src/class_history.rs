//! The rulings and demotions that this gate has recorded for each class.

use std::sync::Arc;

use understudy_core::incident::IncidentRules;
use understudy_core::ledger::LedgerEvent;
use understudy_core::promotion::{Approval, Class, Demotion, PromotionRules, find_class_rejection_demotion};

use crate::error::Error;
use crate::ledger::LedgerTransaction;
use crate::runner::RunnerReader;
use crate::size_limits::redact_and_truncate_reason;
use crate::write::WriteRecord;

/// Records rulings and loads the history of a class, within the caller's transaction.
pub(crate) struct ClassHistory {
    runner: Arc<RunnerReader>,
    incident_rules: IncidentRules,
    promotion_rules: PromotionRules,
}

impl ClassHistory {
    pub fn new(runner: Arc<RunnerReader>, incident_rules: IncidentRules, promotion_rules: PromotionRules) -> Self {
        Self { runner, incident_rules, promotion_rules }
    }

    /// Records the ruling of `approver`, and demotes the class if its rejections now exceed the limit.
    pub fn record_ruling(
        &self,
        transaction: &LedgerTransaction,
        write: &mut WriteRecord,
        approver: &str,
        approved: bool,
        reason: &str,
    ) -> Result<(), Error> {
        // Only the first ruling on a write counts towards the promotion of its class.
        let is_first_ruling = write.ruled_by.replace(approver.into()).is_none();
        let (key, approval) = (
            write.get_key().into(),
            write.build_approval(approved, transaction.get_start_time()).filter(|_| is_first_ruling),
        );
        transaction.append_event(LedgerEvent::Ruling {
            key,
            by: approver.into(),
            approved,
            reason: redact_and_truncate_reason(reason),
            approval: approval.clone(),
        })?;
        let Some(approval) = approval else { return Ok(()) };
        transaction.insert_approval(&approval)?;
        let (mut demotions, promotion_status) =
            (self.load_demotions(transaction, &approval.class)?, self.runner.get_promotion_status().ok());
        demotions.retain(|demotion| {
            promotion_status.as_ref().is_none_or(|promotion_status| !promotion_status.has_cleared(demotion))
        });
        let (last_demotion_at, approvals) =
            (demotions.iter().map(|latest| latest.at).max(), self.load_approvals(transaction, &approval.class)?);
        let recent_approvals = approvals.iter().filter(|approval| Some(approval.at) > last_demotion_at);
        find_class_rejection_demotion(recent_approvals, &self.promotion_rules)
            .map_or(Ok(()), |demotion| transaction.record_demotion(demotion))
    }

    /// Loads the demotions of `class` that this gate recorded, under every alias of its cluster.
    pub fn load_demotions(&self, transaction: &LedgerTransaction, class: &Class) -> Result<Vec<Demotion>, Error> {
        let mut demotions = self.load_by_cluster_name(class, |class| transaction.list_demotions(class))?;
        demotions.iter_mut().for_each(|demotion| demotion.cluster.clone_from(&class.cluster));
        Ok(demotions)
    }

    /// Loads the rulings on the writes of `class`, under every alias of its cluster, in chronological order.
    pub fn load_approvals(&self, transaction: &LedgerTransaction, class: &Class) -> Result<Vec<Approval>, Error> {
        let mut approvals = self.load_by_cluster_name(class, |class| transaction.list_approvals(class))?;
        approvals.sort_by_key(|approval| approval.at);
        Ok(approvals)
    }

    /// Calls `load` once for each alias of the cluster of `class`, and concatenates the results.
    fn load_by_cluster_name<T>(
        &self,
        class: &Class,
        load: impl Fn(&Class) -> Result<Vec<T>, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut rows = Vec::new();
        for name in self.incident_rules.list_cluster_names(&class.cluster) {
            rows.extend(load(&Class { cluster: name.into(), ..class.clone() })?);
        }
        Ok(rows)
    }
}
