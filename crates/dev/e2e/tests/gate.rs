//! Tests the gate's Kubernetes tools against a real API server.

mod gate_scenarios {
    pub mod action_kinds;
    pub mod approval_page;
    pub mod audit;
    pub mod crash_recovery;
    pub mod fixture;
    pub mod outcome_resolution;
    pub mod promotion_lifecycle;
}
mod pod_emulator;

#[test]
#[ignore = "run by cargo xtask lab gate"]
fn class_is_promoted_to_autonomous_and_then_demoted() {
    gate_scenarios::promotion_lifecycle::check_promotion_and_demotion();
}

#[test]
#[ignore = "run by cargo xtask lab gate"]
fn approvals_write_exactly_once_despite_retries_and_crashes() {
    gate_scenarios::crash_recovery::check_exactly_once_writes();
}

#[test]
#[ignore = "run by cargo xtask lab gate"]
fn every_action_kind_applies_exactly_its_diff() {
    let mut fixture = gate_scenarios::fixture::GateFixture::new("");
    gate_scenarios::action_kinds::check_all_action_kinds(&fixture);
    gate_scenarios::approval_page::check_approval_page(&fixture);
    gate_scenarios::audit::assert_every_write_was_authorized(
        &fixture.cluster,
        gate_scenarios::fixture::GATE_USERNAME,
        &fixture.gate,
    );
    gate_scenarios::outcome_resolution::check_crash_during_pod_removal(&mut fixture);
}
