//! Tests for writes to objects other than the incident's target.

use super::*;
use crate::kubernetes::Kind;
use crate::target::ResourceGraph;

fn build_cache_restart() -> Action {
    Action::new(RolloutRestart, Target::new_with_kind("data", "cache", Kind::Deployment))
}

fn build_edit(kind: Kind, name: &str, field: &str) -> ObservedAction {
    let edit = build_action_with_arguments(Edit, serde_json::json!({"fields": [field]}));
    build_human_write(5, Action { target: Target::new_with_kind("shop", name, kind), ..edit })
}

/// The target is behind the Service `front`, uses the Secret `db`, and calls the Service `auth` and `data/cache`.
fn build_graph_fixture(proposal: Option<Action>, writes: impl Into<Vec<ObservedAction>>) -> ScoringFixture {
    build_fixture(proposal, writes).with_modification(|fixture| {
        let incident_target = fixture.incidents[0].incident.target.as_mut().unwrap();
        incident_target.target.workload_kind = Some("Deployment".into());
        incident_target.related = vec![ObjectRef::new(Kind::Service, "front"), ObjectRef::new(Kind::Secret, "db")];
        incident_target.graph = Some(Box::new(ResourceGraph {
            dependencies: vec![build_cache_restart().target],
            called_services: vec!["auth".into()],
            listed_kinds: vec!["Service".into()],
        }));
    })
}

#[test]
fn write_is_step_or_unclear_unless_known_to_be_unrelated() {
    let (related, unrelated, unknown) =
        ([ProposedNothing, OneOfSeveralSteps], [BothNothing, SameAction], [UnclearAction, UnclearAction]);
    for (write, expected) in [
        (build_edit(Kind::Service, "front", "spec.ports"), related),
        (build_edit(Kind::Service, "front", "deleted"), related),
        (build_edit(Kind::Secret, "db", "data"), related),
        (build_edit(Kind::Service, "blog", "spec.ports"), unrelated),
        (build_edit(Kind::Service, "blog", "deleted"), unrelated),
        (build_edit(Kind::Deployment, "blog", "spec.paused"), unrelated),
        (build_edit(Kind::Service, "blog", "spec.selector"), unknown),
        (build_edit(Kind::Service, "blog", Action::CREATED), unknown),
        (build_edit(Kind::Service, "auth", "spec.ports"), unknown),
        (build_edit(Kind::Ingress, "blog", "spec.tls"), unknown),
        (build_edit(Kind::Job, "rerun", Action::CREATED), unknown),
        (build_edit(Kind::Other, "virtualservices.networking.istio.io/web", "spec.http"), unknown),
    ] {
        let restart = build_human_write(10, build_action(RolloutRestart));
        let actual = [
            build_graph_fixture(None, [write.clone()]).compute_reason(),
            build_graph_fixture(Some(build_action(RolloutRestart)), [write.clone(), restart]).compute_reason(),
        ];
        assert_eq!(actual, expected, "{write}");
    }
}

#[test]
fn write_of_unknown_relation_leaves_disagreement_unchanged() {
    let writes = [build_edit(Kind::Other, "widgets/a", "spec"), build_human_write(10, build_action(Rollback))];
    assert_eq!(build_graph_fixture(Some(build_action(RolloutRestart)), writes).compute_reason(), OtherKind);
}

#[test]
fn fix_on_dependency_is_step_with_that_target() {
    let (on_cache, on_web) = (build_cache_restart, || build_action(RolloutRestart));
    for (proposal, fixes, expected) in [
        (None, vec![on_cache()], ProposedNothing),
        (Some(on_web()), vec![on_cache()], WrongTarget),
        (Some(on_cache()), vec![on_cache()], SameAction),
        (Some(on_cache()), vec![on_web()], WrongTarget),
        (Some(on_web()), vec![on_cache(), on_web()], OneOfSeveralSteps),
    ] {
        let writes = Vec::from_iter((5..).zip(fixes).map(|(minute, fix)| build_human_write(minute, fix)));
        assert_eq!(build_graph_fixture(proposal.clone(), writes).compute_reason(), expected, "{proposal:?}");
    }
}

#[test]
fn secret_without_audit_log_prevents_only_conclusions_that_need_it() {
    for (proposed, observed, expected) in [
        (None, None, NoCoverage),
        (Some(RolloutRestart), Some(RolloutRestart), NoCoverage),
        (Some(Rollback), Some(Rollback), SameAction),
        (Some(Rollback), Some(RolloutRestart), OtherKind),
    ] {
        let writes = Vec::from_iter(observed.map(|kind| build_human_write(10, build_action(kind))));
        let fixture = build_graph_fixture(proposed.map(build_action), writes);
        let actual = fixture.with_coverage([build_coverage(EvidenceSource::Watcher, -60, 600)]).compute_reason();
        assert_eq!(actual, expected, "proposed {proposed:?}, observed {observed:?}");
    }
}

#[test]
fn reverted_drift_is_undecided_unless_it_began_during_incident() {
    let build_scale =
        |minute| set_actor_class(ActorClass::Automation, build_human_write(minute, build_complete_action(Scale)));
    let reversion = ObservedAction { reverts_drift: true, ..build_scale(10) };
    assert_eq!(build_fixture(None, [reversion.clone()]).compute_reason(), UnknownActor);
    assert_eq!(build_fixture(None, [build_scale(9), reversion]).compute_reason(), BothNothing);
}
