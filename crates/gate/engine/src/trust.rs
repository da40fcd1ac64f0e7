//! Evaluates the trust level of a class: the lower of the scorer's level and the level in the gate's config, subject to
//! the gate's own demotions. Neither a forged `promotion.json` nor an incorrect `[[promote]]` entry is sufficient
//! alone.

use std::sync::Arc;

use understudy_core::Time;
use understudy_core::ledger::{GateDecision, SideEffect};
use understudy_core::promotion::{Class, Demotion, Promotion, PromotionLevel, PromotionStatus};

use crate::class_history::ClassHistory;
use crate::error::Error;
use crate::ledger::LedgerTransaction;
use crate::registry::ToolRegistry;
use crate::runner::RunnerReader;
use crate::tool::TrustSource;
use crate::write::WriteRecord;

/// The result of evaluating trust for a write at one point in time.
pub(crate) enum TrustResult {
    Allowed(GateDecision),
    Denied(String),
    /// The promotion status is temporarily unavailable.
    Indeterminate(String),
}

/// Determines whether a write may run, and whether it requires an approver.
pub(crate) struct TrustEvaluator {
    tools: ToolRegistry,
    runner: Arc<RunnerReader>,
    history: Arc<ClassHistory>,
    /// The `[[promote]]` entries of the gate's config.
    promotions: Vec<Promotion>,
}

impl TrustEvaluator {
    pub fn new(
        tools: ToolRegistry,
        runner: Arc<RunnerReader>,
        history: Arc<ClassHistory>,
        promotions: Vec<Promotion>,
    ) -> Self {
        Self { tools, runner, history, promotions }
    }

    /// Returns the most permissive decision that `write` is allowed. Called at the shadow run and before each attempt.
    pub fn evaluate_trust(&self, transaction: &LedgerTransaction, write: &WriteRecord) -> Result<TrustResult, Error> {
        let Some(spec) = self.tools.find_tool(&write.tool).map(|tool| tool.get_spec()) else {
            return Ok(TrustResult::Denied("the tool is no longer configured".into()));
        };
        let decision = match (spec.trust_source, write.class.as_ref().zip(write.incident.as_ref())) {
            // An approver must be able to undo the write that caused the class's demotion.
            _ if write.undone_write_key.is_some() => GateDecision::HumanRequired,
            (TrustSource::Config { decision: GateDecision::Shadow, .. }, _) => {
                return Ok(TrustResult::Denied(format!("gate.tools.{}.mode is shadow", spec.name)));
            }
            (TrustSource::Config { decision, .. }, _) => decision,
            (TrustSource::ClassPromotion(_), None) => {
                return Ok(TrustResult::Denied("the write has no incident".into()));
            }
            (TrustSource::ClassPromotion(_), Some((class, incident))) => {
                let promotion_status = match self.runner.get_promotion_status() {
                    Ok(promotion_status) => promotion_status,
                    Err(reason) => return Ok(TrustResult::Indeterminate(reason)),
                };
                let demotions = self.history.load_demotions(transaction, class)?;
                match compute_level(
                    class,
                    &incident.alertname,
                    &promotion_status,
                    &self.promotions,
                    &demotions,
                    transaction.get_start_time(),
                ) {
                    Ok(PromotionLevel::Autonomous) => GateDecision::AutoPromote,
                    Ok(_) => GateDecision::HumanRequired,
                    Err(reason) => return Ok(TrustResult::Denied(reason)),
                }
            }
        };
        let max_decision =
            if spec.side_effect == SideEffect::SoftWrite { decision } else { GateDecision::HumanRequired };
        Ok(TrustResult::Allowed(decision.min(max_decision)))
    }
}

/// Returns the level of `class` for `alertname` if it is above shadow, and otherwise the reason that it is not.
/// `demotions` are those that this gate recorded for `class`.
fn compute_level(
    class: &Class,
    alertname: &str,
    promotion_status: &PromotionStatus,
    promotions: &[Promotion],
    demotions: &[Demotion],
    now: Time,
) -> Result<PromotionLevel, String> {
    let class_status = promotion_status.classes.iter().find(|class_status| class_status.class == *class);
    let mut promotions: Vec<_> = promotions
        .iter()
        .filter(|promotion| promotion.to_class() == *class && promotion.date <= now.date_naive())
        .collect();
    for demotion in demotions.iter().filter(|demotion| !promotion_status.has_cleared(demotion)) {
        promotions.retain(|promotion| !promotion.is_invalidated_by(demotion.at));
        // Until the scorer has read the demotion, it still counts the samples that precede it.
        let is_known_to_scorer =
            class_status.and_then(|class_status| class_status.demotion.as_ref()).is_some_and(|scorer_demotion| {
                scorer_demotion.get_key() == demotion.get_key()
                    || scorer_demotion.at.date_naive() >= demotion.at.date_naive()
            });
        if promotions.is_empty() || !is_known_to_scorer {
            return Err(format!("the class was {demotion}"));
        }
    }
    let configured_level =
        promotions.iter().map(|promotion| promotion.level).max().filter(|&level| level > PromotionLevel::Shadow);
    let configured_level = configured_level.ok_or("no [[promote]] entry in the gate's config names this class")?;
    let class_status = class_status.filter(|class_status| class_status.level > PromotionLevel::Shadow);
    let class_status = class_status.ok_or("promotion.json does not show this class as promoted")?;
    match class_status.get_level(alertname) {
        PromotionLevel::Shadow => Err(format!("the class was not promoted on evidence about {alertname}")),
        scorer_level => Ok(configured_level.min(scorer_level)),
    }
}
