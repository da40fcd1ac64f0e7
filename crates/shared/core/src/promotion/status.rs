//! Computes the content of `promotion.json`: the level of each class, its unmet thresholds and its next promotion
//! entry.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{NaiveDate, TimeDelta};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::samples::{IncidentOutcome, RunOutcome};
use super::{Approval, Class, Demotion, Promotion, PromotionLevel, PromotionProgress, PromotionRules};
use crate::Time;
use crate::scoring::{Review, RunStatus, Verdict, VerdictReason, VerdictSummary};

/// The records from which the promotion status is computed.
#[derive(Debug, Clone, Copy, Default)]
pub struct PromotionInputs<'a> {
    pub rows: &'a [VerdictSummary<'a>],
    pub approvals: &'a [Approval],
    pub demotions: &'a [Demotion],
    pub reviews: &'a [Review],
    pub promotions: &'a [Promotion],
}

/// The status of all classes, serialized as `promotion.json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PromotionStatus {
    /// The format version.
    pub v: u32,
    pub generated_at: Time,
    pub thresholds: PromotionRules,
    pub classes: Vec<ClassStatus>,
    /// The demotions that a reviewer has cleared. The gate needs this list because it stores its own demotions.
    pub cleared: Vec<Demotion>,
}

/// The level of one class and its progress towards the next level.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClassStatus {
    #[serde(flatten)]
    pub class: Class,
    /// The progress towards `Promoted`, computed from verdicts.
    #[serde(flatten)]
    pub shadow_progress: PromotionProgress,
    /// The progress towards `Autonomous`, computed from approvals. It is `None` unless the class is promoted and its
    /// action kind is reversible.
    pub autonomy: Option<PromotionProgress>,
    pub level: PromotionLevel,
    /// The alertnames of the agreeing outcomes that support `level`. The level applies only to these alertnames.
    pub alertnames: BTreeSet<String>,
    /// For an autonomous class, the alertnames that it was promoted for but has no approvals for. Writes for these
    /// alerts still require human approval.
    #[serde(default)]
    pub approval_alertnames: BTreeSet<String>,
    /// The `[[promote]]` entry that would raise the level, if the class is eligible.
    pub config_line: Option<String>,
    /// One explanation for each `[[promote]]` entry of this class that has no effect.
    pub ignored_lines: Vec<String>,
    /// The latest demotion that has not been cleared.
    pub demotion: Option<Demotion>,
}

/// The inputs that apply to one class.
#[derive(Default)]
struct ClassHistory<'a> {
    verdicts: Vec<IncidentOutcome<'a>>,
    approvals: Vec<IncidentOutcome<'a>>,
    promotions: Vec<&'a Promotion>,
    demotion: Option<&'a Demotion>,
}

impl PromotionStatus {
    pub const VERSION: u32 = 1;

    /// The maximum age at which the status may be used. An older status could omit a recent dangerous proposal.
    pub const MAX_AGE: TimeDelta = TimeDelta::hours(48);

    /// Returns whether the format version is supported and the status is at most `MAX_AGE` old at `now`.
    pub fn is_usable_at(&self, now: Time) -> bool {
        self.v <= Self::VERSION && now - self.generated_at <= Self::MAX_AGE
    }

    /// Returns whether a reviewer has cleared `demotion`. A demotion later than `generated_at` is never cleared,
    /// because no review in this status can refer to it.
    pub fn has_cleared(&self, demotion: &Demotion) -> bool {
        demotion.at <= self.generated_at && self.cleared.iter().any(|cleared| cleared.get_key() == demotion.get_key())
    }

    /// Computes the status of every class in `inputs` as of `now`.
    pub fn from_inputs(inputs: PromotionInputs, rules: &PromotionRules, now: Time) -> Self {
        let mut verdicts: HashMap<_, Vec<_>> = HashMap::default();
        let mut runs: HashMap<_, Vec<_>> = HashMap::default();
        for row @ &VerdictSummary { agent, agent_version, cluster, namespace, alertname, .. } in inputs.rows {
            if row.run_status != RunStatus::Skipped && row.why != VerdictReason::Excluded && row.started_at <= now {
                let run = RunOutcome { at: row.started_at, alertname, failed: row.run_status == RunStatus::Failed };
                runs.entry([agent, agent_version, cluster, namespace]).or_default().push(run);
            }
            if let Some(kind) = row.proposed_kind {
                verdicts
                    .entry(([agent, agent_version, cluster, namespace], kind))
                    .or_default()
                    .extend(build_outcome(row));
            }
        }
        let class_history = |((names, action_kind), verdicts): (([&str; 4], _), _)| {
            let [agent, agent_version, cluster, namespace] = names.map(Into::into);
            (
                Class { agent, agent_version, cluster, action_kind, namespace },
                ClassHistory { verdicts, ..ClassHistory::default() },
            )
        };
        let mut class_histories: BTreeMap<Class, ClassHistory> = verdicts.into_iter().map(class_history).collect();
        for Approval { at, class, alertname, approved, .. } in inputs.approvals {
            let outcome = IncidentOutcome { at: *at, earliest_at: *at, alertname, agreed: Some(*approved) };
            class_histories.entry(class.clone()).or_default().approvals.push(outcome);
        }
        for promotion in inputs.promotions {
            class_histories.entry(promotion.to_class()).or_default().promotions.push(promotion);
        }
        let is_cleared = |demotion: &&Demotion| inputs.reviews.iter().any(|review| demotion.is_cleared_by(review));
        let (cleared, active_demotions): (Vec<_>, Vec<_>) = inputs.demotions.iter().partition(is_cleared);
        for (demotion, class) in active_demotions
            .into_iter()
            .flat_map(|demotion| demotion.list_classes().map(move |demoted_class| (demotion, demoted_class)))
        {
            if demotion.action_kind.is_some() || class_histories.contains_key(&class) {
                let latest = &mut class_histories.entry(class).or_default().demotion;
                *latest = latest.filter(|latest| latest.at > demotion.at).or(Some(demotion));
            }
        }
        let compute_class_status = |(class, class_history): (Class, ClassHistory)| {
            let names = [&class.agent, &class.agent_version, &class.cluster, &class.namespace];
            let runs = runs.get(&names.map(|name| name.as_str())).map_or_default(Vec::as_slice);
            class_history.compute_status(class.clone(), runs, rules, now)
        };
        Self {
            v: Self::VERSION,
            generated_at: now,
            thresholds: rules.clone(),
            classes: class_histories.into_iter().map(compute_class_status).collect(),
            cleared: cleared.into_iter().cloned().collect(),
        }
    }
}

/// Converts `row` to an outcome. Returns `None` if it is pending, or if a gate write or a reviewer excluded it from
/// comparison, because those cases are not agent failures.
fn build_outcome<'a>(row: &VerdictSummary<'a>) -> Option<IncidentOutcome<'a>> {
    let is_counted =
        row.verdict != Verdict::Pending && !matches!(row.why, VerdictReason::GateActed | VerdictReason::Excluded);
    let agreed = row.verdict.is_scored().then_some(row.verdict == Verdict::Agree);
    let earliest_at = row.early_run_at.unwrap_or(row.started_at);
    is_counted.then_some(IncidentOutcome { at: row.started_at, earliest_at, alertname: row.alertname, agreed })
}

impl ClassHistory<'_> {
    /// Computes the status of `class`. `runs` holds all runs of its agent version in its cluster and namespace.
    fn compute_status(mut self, class: Class, runs: &[RunOutcome], rules: &PromotionRules, now: Time) -> ClassStatus {
        let is_after_demotion = |at: Time| self.demotion.is_none_or(|demotion| at > demotion.at);
        for outcomes in [&mut self.verdicts, &mut self.approvals] {
            outcomes.retain(|outcome| is_after_demotion(outcome.earliest_at));
            outcomes.sort_by_key(|outcome| outcome.at);
        }
        let class_alertnames: HashSet<_> = self.verdicts.iter().map(|outcome| outcome.alertname).collect();
        let is_counted = |run: &&RunOutcome| class_alertnames.contains(run.alertname) && is_after_demotion(run.at);
        let mut runs: Vec<_> = runs.iter().filter(is_counted).copied().collect();
        runs.sort_by_key(|run| run.at);
        let mut status = ClassStatus {
            shadow_progress: PromotionProgress::from_outcomes(&self.verdicts, &runs, rules, now),
            autonomy: None,
            level: PromotionLevel::Shadow,
            alertnames: collect_agreed_alertnames(&self.verdicts, now.date_naive()),
            approval_alertnames: BTreeSet::new(),
            config_line: None,
            ignored_lines: Vec::new(),
            demotion: self.demotion.cloned(),
            class,
        };
        if let Some(demotion) = self.demotion.filter(|_| !status.shadow_progress.eligible) {
            status.shadow_progress.blockers.insert(0, format!("{demotion}; the count started again"));
        }
        self.promotions.sort_by_key(|entry| (entry.level, entry.date));
        for entry in &self.promotions {
            match status.check_promotion(entry, status.level, now.date_naive()) {
                Ok(()) => self.apply_promotion(entry, &mut status, rules, now),
                Err(error) => status.ignored_lines.push(error),
            }
        }
        let eligible_level = match status.level {
            PromotionLevel::Shadow => status.shadow_progress.eligible.then_some(PromotionLevel::Promoted),
            PromotionLevel::Promoted => {
                status.autonomy.as_ref().filter(|progress| progress.eligible).map(|_| PromotionLevel::Autonomous)
            }
            PromotionLevel::Autonomous => None,
        };
        status.config_line =
            eligible_level.map(|level| Promotion::new(&status.class, level, now.date_naive()).to_string());
        status
    }

    /// Raises `status` to the level of `entry`, which must have passed `check_promotion`.
    fn apply_promotion(&self, entry: &Promotion, status: &mut ClassStatus, rules: &PromotionRules, now: Time) {
        let outcomes = if entry.level == PromotionLevel::Autonomous { &self.approvals } else { &self.verdicts };
        let previous_alertnames =
            std::mem::replace(&mut status.alertnames, collect_agreed_alertnames(outcomes, entry.date));
        status
            .approval_alertnames
            .extend(previous_alertnames.into_iter().filter(|_| entry.level == PromotionLevel::Autonomous));
        status.approval_alertnames.retain(|name| !status.alertnames.contains(name));
        status.level = entry.level;
        if status.autonomy.is_none() && status.class.action_kind.is_reversible() {
            status.autonomy = Some(PromotionProgress::from_outcomes(&self.approvals, &[], rules, now));
        }
    }
}

impl ClassStatus {
    /// Checks whether `entry` takes effect, given the `level` that the class's lower entries grant. The error describes
    /// why it does not.
    ///
    /// The class must have been eligible on the entry's date, so an entry cannot be added before the evidence exists.
    pub fn check_promotion(&self, entry: &Promotion, level: PromotionLevel, today: NaiveDate) -> Result<(), String> {
        let progress = if entry.level == PromotionLevel::Autonomous {
            self.autonomy.as_ref()
        } else {
            Some(&self.shadow_progress)
        };
        let reason = match entry.level {
            _ if entry.date > today => "its date is in the future",
            _ if self.demotion.as_ref().is_some_and(|demotion| entry.is_invalidated_by(demotion.at)) => {
                "the class has been demoted since"
            }
            PromotionLevel::Shadow => "every class is in shadow until it is promoted",
            PromotionLevel::Autonomous if level == PromotionLevel::Shadow => "the class is not promoted",
            PromotionLevel::Autonomous if !self.class.action_kind.is_reversible() => {
                "this action always needs a person"
            }
            _ if progress.is_some_and(|progress| progress.was_eligible_on(entry.date)) => return Ok(()),
            _ => "the class was not eligible on that date",
        };
        Err(format!("the `{}` line of {} has no effect: {reason}", entry.level, entry.date))
    }

    /// Returns the level that applies to an incident with `alertname`.
    pub fn get_level(&self, alertname: &str) -> PromotionLevel {
        if self.alertnames.contains(alertname) {
            self.level
        } else if self.approval_alertnames.contains(alertname) {
            self.level.min(PromotionLevel::Promoted)
        } else {
            PromotionLevel::Shadow
        }
    }
}

/// Returns the alertnames of the agreeing `outcomes` dated on or before `until`.
fn collect_agreed_alertnames(outcomes: &[IncidentOutcome], until: NaiveDate) -> BTreeSet<String> {
    let agreed = outcomes.iter().filter(|outcome| outcome.agreed == Some(true) && outcome.at.date_naive() <= until);
    agreed.map(|outcome| outcome.alertname).collect::<BTreeSet<_>>().into_iter().map(Into::into).collect()
}
