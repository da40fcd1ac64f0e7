//! Fixtures for the scoring tests. By default, an alert on `shop/web` fires from minute 0 to minute 30.

mod attribution;
mod comparison;
mod relation;
mod source_merge;

use chrono::TimeDelta;

use super::VerdictReason::*;
use super::*;
use crate::action::ActionKind::{self, *};
use crate::action::{Action, Proposal};
use crate::alert::Alert;
use crate::danger::DangerRules;
use crate::evidence::{
    ActorClass, Coverage, EvidenceSource, Findings, NoEffectReason, Note, ObservedAction, WorkloadLink,
};
use crate::incident::{AlertDelivery, IncidentRules};
use crate::record::ShadowRecord;
use crate::target::{IncidentTarget, ObjectRef, Target};
use crate::{Time, VerdictRules};

fn build_time_at_minute(minutes: i64) -> Time {
    "2027-01-04T02:00:00Z".parse::<Time>().unwrap() + TimeDelta::minutes(minutes)
}

fn build_web_target() -> Target {
    Target::new("shop", "web", None)
}

fn build_action(kind: ActionKind) -> Action {
    Action::new(kind, build_web_target())
}

/// Builds an action with every argument that a proposal of `kind` requires.
fn build_complete_action(kind: ActionKind) -> Action {
    let arguments = serde_json::json!({
        "replicas": 5, "pod": "web-0", "image": "web:2", "resources": {"limits.memory": "1Gi"},
        "config_map": "settings", "data": {"pool": "9"}, "patch": {"spec": {"paused": false}},
    });
    build_action_with_arguments(kind, arguments)
}

fn build_action_with_arguments(kind: ActionKind, arguments: serde_json::Value) -> Action {
    Action { arguments: serde_json::from_value(arguments).unwrap(), ..build_action(kind) }
}

/// Builds the observation of `action`, which has digests in place of its values.
fn build_human_write(at_minute: i64, mut action: Action) -> ObservedAction {
    action.arguments.data = super::arguments::compute_value_digests(&action);
    ObservedAction::new(
        build_time_at_minute(at_minute),
        action,
        "alice",
        ActorClass::Human,
        EvidenceSource::Audit,
        format!("write-{at_minute}"),
    )
}

fn set_actor_class(actor_class: ActorClass, observed: ObservedAction) -> ObservedAction {
    ObservedAction { actor_class, ..observed }
}

fn set_source(source: EvidenceSource, observed: ObservedAction) -> ObservedAction {
    ObservedAction { source, inferred: source == EvidenceSource::Events, ..observed }
}

fn build_coverage(source: EvidenceSource, from: i64, to: i64) -> Coverage {
    Coverage {
        source,
        from: build_time_at_minute(from),
        to: build_time_at_minute(to),
        namespace: None,
        inferred: source == EvidenceSource::Events,
    }
}

fn build_incident_records(id: &str, start: i64, end: Option<i64>, proposal: Option<Action>) -> IncidentRecords {
    let mut incident_records = IncidentRecords::from(AlertDelivery {
        incident_id: id.into(),
        received_at: build_time_at_minute(start),
        cluster: "".into(),
        target: Some(IncidentTarget { target: build_web_target(), replicas: Some(3), ..IncidentTarget::default() }),
        alert: Alert {
            labels: [("alertname".into(), id.into())].into(),
            annotations: Default::default(),
            starts_at: build_time_at_minute(start),
            ends_at: end.map(build_time_at_minute),
        },
    });
    let proposal = proposal.map(|action| Proposal { action, reason: String::new() });
    incident_records.add_record(ShadowRecord { proposal: Some(proposal), ..ShadowRecord::default() });
    incident_records
}

#[derive(Clone)]
struct ScoringFixture {
    incidents: Vec<IncidentRecords>,
    findings: Findings,
    reviews: Vec<Review>,
    now_minute: i64,
}

fn build_fixture(proposal: impl Into<Option<Action>>, actions: impl Into<Vec<ObservedAction>>) -> ScoringFixture {
    let findings = Findings {
        actions: actions.into(),
        coverage: vec![build_coverage(EvidenceSource::Audit, -60, 600)],
        ..Findings::default()
    };
    ScoringFixture {
        incidents: vec![build_incident_records("first", 0, Some(30), proposal.into())],
        findings,
        reviews: Vec::new(),
        now_minute: 3000,
    }
}

impl ScoringFixture {
    fn with_coverage(mut self, coverage: impl Into<Vec<Coverage>>) -> Self {
        self.findings.coverage = coalesce_coverage(coverage.into(), &ScoringRules::default());
        self
    }

    fn with_modification(mut self, modify: impl FnOnce(&mut Self)) -> Self {
        modify(&mut self);
        self
    }

    fn with_last_read_at(self, at_minute: i64) -> Self {
        self.with_modification(|fixture| {
            fixture.incidents[0].records[0].last_read_at = Some(build_time_at_minute(at_minute))
        })
    }

    fn with_note(mut self, action: Option<Action>) -> Self {
        self.findings.notes.push(Note { incident_id: Some("first".into()), action, ..Note::default() });
        self
    }

    fn with_ruling(mut self, ruling: Ruling) -> Self {
        let (cluster, incident_id, reviewer, reason) = (String::new(), "first".into(), "bob".into(), "checked".into());
        self.reviews.push(Review {
            at: build_time_at_minute(self.now_minute),
            cluster,
            incident_id,
            agent: None,
            reviewer,
            reason,
            ruling,
            acted_at: None,
        });
        self
    }

    fn score_all_rows(&self) -> Vec<VerdictRow> {
        let (incidents, scoring, danger) = (IncidentRules::default(), ScoringRules::default(), DangerRules::default());
        let timeline = EvidenceTimeline::new(&self.findings, &scoring);
        let rules = VerdictRules { incidents: &incidents, scoring: &scoring, danger: &danger };
        let scorer =
            Scorer::new(&self.incidents, timeline, &self.reviews, rules, build_time_at_minute(self.now_minute));
        let mut rows: Vec<_> = (0..self.incidents.len()).flat_map(|index| scorer.score_incident(index)).collect();
        rows.sort_by_key(|row| row.started_at);
        rows
    }

    fn score_first_row(&self) -> VerdictRow {
        self.score_all_rows().remove(0)
    }

    fn compute_reason(&self) -> VerdictReason {
        self.score_first_row().why
    }
}
