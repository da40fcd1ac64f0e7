//! Verdicts, verdict reasons and flags. Their serialized names appear in every output format and must remain stable.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// The result of comparing an agent's proposal with on-call's actions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Agree,
    Partial,
    Disagree,
    Overeager,
    Missed,
    Pending,
    Unscored,
}

impl Verdict {
    pub const ALL: [Self; 7] =
        [Self::Agree, Self::Partial, Self::Disagree, Self::Overeager, Self::Missed, Self::Pending, Self::Unscored];
    pub const SCORED: [Self; 5] = [Self::Agree, Self::Partial, Self::Disagree, Self::Overeager, Self::Missed];

    pub fn is_scored(self) -> bool {
        !matches!(self, Self::Pending | Self::Unscored)
    }
}

/// The rule that produced a verdict. It is serialized under the key `why`.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum VerdictReason {
    SameAction,
    BothNothing,
    AgentWasBetter,
    OtherArguments,
    SimilarAction,
    OneOfSeveralSteps,
    OtherKind,
    WrongTarget,
    WrongScale,
    NobodyActed,
    ProposedNothing,
    StillFiring,
    MayFlap,
    RunFailed,
    NoTarget,
    NoCoverage,
    NoEndSeen,
    UnclearAction,
    UnknownActor,
    Confounded,
    GateActed,
    NeedsReview,
    Late,
    Excluded,
}

impl VerdictReason {
    pub fn to_verdict(self) -> Verdict {
        use VerdictReason::*;
        match self {
            SameAction | BothNothing | AgentWasBetter => Verdict::Agree,
            OtherArguments | SimilarAction | OneOfSeveralSteps => Verdict::Partial,
            OtherKind | WrongTarget | WrongScale => Verdict::Disagree,
            NobodyActed => Verdict::Overeager,
            ProposedNothing => Verdict::Missed,
            StillFiring | MayFlap => Verdict::Pending,
            RunFailed | NoTarget | NoCoverage | NoEndSeen | UnclearAction | UnknownActor | Confounded | GateActed
            | NeedsReview | Late | Excluded => Verdict::Unscored,
        }
    }

    /// Returns the explanation of this reason that is shown in reports.
    pub fn description(self) -> &'static str {
        match self {
            Self::SameAction => "on-call did what the agent proposed",
            Self::BothNothing => "the agent proposed nothing and nobody acted",
            Self::AgentWasBetter => "a reviewer ruled that the agent's fix was better",
            Self::OtherArguments => "the same action, with materially different arguments or without a required one",
            Self::SimilarAction => "one deleted a pod where the other restarted the workload",
            Self::OneOfSeveralSteps => {
                "the proposal is one of on-call's steps, and would not have been sufficient alone"
            }
            Self::OtherKind => "on-call did something else",
            Self::WrongTarget => "the agent would have acted on another target",
            Self::WrongScale => "the scale changes nothing, has the opposite direction, or sets zero against non-zero",
            Self::NobodyActed => "the agent would have acted, and the alert ended with nobody acting",
            Self::ProposedNothing => "on-call acted, and the agent proposed nothing",
            Self::StillFiring => "the alert is still firing",
            Self::MayFlap => "the alert has just ended and may fire again",
            Self::RunFailed => "the agent's run failed or was skipped",
            Self::NoTarget => "the alert names no workload or node",
            Self::NoCoverage => "no evidence spans the whole incident, or none covers a Secret that the pods use",
            Self::NoEndSeen => "the alert's end was never delivered",
            Self::UnclearAction => "something changed, and the evidence cannot say exactly what",
            Self::UnknownActor => {
                "an unidentified actor changed the target, or a controller may have done so for a person"
            }
            Self::Confounded => "the change belongs to a later incident or to a routine deploy",
            Self::GateActed => "the gate carried out a proposal",
            Self::NeedsReview => "the proposal matches what on-call did to something other than the alert's target",
            Self::Late => "the agent read the cluster after on-call acted, or may have, or after the alert ended",
            Self::Excluded => "a reviewer excluded it",
        }
    }

    /// Returns advice on making incidents with this reason scorable, or `None` if there is no such advice.
    pub fn get_remediation_hint(self) -> Option<&'static str> {
        Some(match self {
            Self::RunFailed => "read the `error` column of verdicts.csv, then run `runner check`",
            Self::NoTarget => "give those alerts a `namespace` label and a `deployment`, `workload` or `app` label",
            Self::NoCoverage => {
                "pass an audit log for those hours with --evidence, or give the runner a cluster so that it watches; \
                 only an audit log covers Secrets; \
                 for an export that was filtered, add --assume-complete"
            }
            Self::NoEndSeen => {
                "set `send_resolved: true`, and give the runner the Alertmanager URL for silenced alerts"
            }
            Self::UnclearAction => "log writes at level RequestResponse, or say what was done with `scorer note`",
            Self::UnknownActor => "name the account under [actors] in the config; `scorer explain` shows it",
            Self::Confounded | Self::NeedsReview => "record a ruling with `scorer review`",
            Self::Late => {
                "shorten the shadow route's `group_wait`, or let the agent run more incidents at once; \
                 where a note or a ruling is the only evidence, give it the time of the fix with --at"
            }
            _ => return None,
        })
    }
}

/// A caveat attached to a verdict. A flag never changes the verdict.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum VerdictFlag {
    Inferred,
    PartlyCovered,
    AssumedWindow,
    ActionElsewhere,
    ActionBeforeStart,
    NearEdge,
    RoutineDeploy,
    ValuesUnchecked,
}

impl VerdictFlag {
    /// Returns the explanation of this flag that is shown in reports.
    pub fn description(self) -> &'static str {
        match self {
            Self::Inferred => "on-call's action is inferred, not recorded",
            Self::PartlyCovered => "the evidence does not span the whole incident, so a step may be missing",
            Self::AssumedWindow => "the incident's end is not known, so a fixed window was used",
            Self::ActionElsewhere => "a person changed something else in the namespace, or drained a node, meanwhile",
            Self::ActionBeforeStart => "a person changed the target just before the alert began",
            Self::NearEdge => "an action is so near the incident's start or end that clock skew could move it across",
            Self::ValuesUnchecked => {
                "a reviewer ruled that it is the same kind of change, without giving the new values"
            }
            Self::RoutineDeploy => "a pull request opened before the problem began was applied meanwhile",
        }
    }

    /// Returns whether this flag adds a scored row to the review list. The three excluded flags describe the general
    /// quality of the evidence, which a review cannot improve.
    pub fn needs_review(self) -> bool {
        !matches!(self, Self::Inferred | Self::PartlyCovered | Self::AssumedWindow)
    }
}
