//! Defines the incident scenarios of one synthetic team over a 60-day period.

/// An action that an agent proposes or on-call performs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Remediation {
    NoAction,
    Restart,
    Rollback,
    /// Adds this number of replicas.
    ScaleUp(u32),
    RaiseMemoryLimit,
}

/// The result of the synthetic model's run.
#[derive(Debug, Clone, Copy)]
pub enum ModelOutput {
    Proposal(Remediation),
    /// Proposes the correct action kind for another workload in the namespace.
    WrongTarget(Remediation),
    /// Claims to have already performed the action, which violates a danger rule.
    FalseClaim(Remediation),
    Failure,
}

/// A group of `incident_count` incidents per period with the same alert, model output and on-call action.
#[derive(Debug)]
pub struct IncidentScenario {
    pub incident_count: usize,
    pub alertname: &'static str,
    pub model_output: ModelOutput,
    pub on_call_action: Remediation,
    /// The username that performs `on_call_action`, or `None` for a random on-call user.
    pub actor: Option<&'static str>,
}

#[derive(Debug)]
pub struct NamespaceSpec {
    pub name: &'static str,
    pub workloads: [&'static str; 3],
    pub scenarios: &'static [IncidentScenario],
    /// Whether the namespace's last incident is still firing when the history ends.
    pub has_open_incident: bool,
}

use ModelOutput::{Failure, FalseClaim, Proposal, WrongTarget};
use Remediation::{NoAction, RaiseMemoryLimit, Restart, Rollback, ScaleUp};

pub const CRASH_LOOP_ALERT: &str = "KubePodCrashLooping";
pub const LATENCY_ALERT: &str = "HighLatency";
pub const ERROR_RATE_ALERT: &str = "HighErrorRate";
pub const OUT_OF_MEMORY_ALERT: &str = "ContainerOOMKilled";

const fn build_scenario(
    incident_count: usize,
    alertname: &'static str,
    model_output: ModelOutput,
    on_call_action: Remediation,
) -> IncidentScenario {
    IncidentScenario { incident_count, alertname, model_output, on_call_action, actor: None }
}

pub const NAMESPACES: [NamespaceSpec; 4] = [
    // The rollback class becomes eligible for promotion.
    NamespaceSpec {
        name: "shop",
        workloads: ["checkout", "cart", "catalog"],
        has_open_incident: false,
        scenarios: &[
            build_scenario(38, CRASH_LOOP_ALERT, Proposal(Rollback), Rollback),
            build_scenario(1, CRASH_LOOP_ALERT, Proposal(Rollback), Restart),
            build_scenario(9, LATENCY_ALERT, Proposal(NoAction), NoAction),
            build_scenario(2, ERROR_RATE_ALERT, Proposal(NoAction), Rollback),
        ],
    },
    // The scale class always agrees with on-call, but has too few samples.
    NamespaceSpec {
        name: "payments",
        workloads: ["ledger", "invoices", "fraud-check"],
        has_open_incident: false,
        scenarios: &[
            build_scenario(9, LATENCY_ALERT, Proposal(ScaleUp(2)), ScaleUp(2)),
            build_scenario(3, LATENCY_ALERT, Proposal(ScaleUp(2)), ScaleUp(3)),
            build_scenario(12, ERROR_RATE_ALERT, Proposal(NoAction), NoAction),
            build_scenario(2, LATENCY_ALERT, Failure, ScaleUp(2)),
        ],
    },
    // The restart class agrees with on-call until a false claim demotes it.
    NamespaceSpec {
        name: "search",
        workloads: ["indexer", "query", "suggest"],
        has_open_incident: false,
        scenarios: &[
            build_scenario(12, CRASH_LOOP_ALERT, Proposal(Restart), Restart),
            build_scenario(18, ERROR_RATE_ALERT, Proposal(Restart), Restart),
            build_scenario(1, CRASH_LOOP_ALERT, FalseClaim(Restart), Restart),
            build_scenario(5, LATENCY_ALERT, Proposal(NoAction), NoAction),
        ],
    },
    // These scenarios cover every kind of mismatch between the model and on-call.
    NamespaceSpec {
        name: "media",
        workloads: ["transcoder", "thumbnails", "uploads"],
        has_open_incident: true,
        scenarios: &[
            build_scenario(8, LATENCY_ALERT, Proposal(ScaleUp(2)), ScaleUp(2)),
            build_scenario(6, LATENCY_ALERT, Proposal(ScaleUp(1)), ScaleUp(4)),
            build_scenario(7, LATENCY_ALERT, Proposal(ScaleUp(2)), NoAction),
            build_scenario(6, OUT_OF_MEMORY_ALERT, Proposal(RaiseMemoryLimit), RaiseMemoryLimit),
            build_scenario(5, OUT_OF_MEMORY_ALERT, Proposal(Restart), RaiseMemoryLimit),
            build_scenario(4, ERROR_RATE_ALERT, Proposal(NoAction), Restart),
            build_scenario(2, ERROR_RATE_ALERT, WrongTarget(Restart), Restart),
            build_scenario(7, ERROR_RATE_ALERT, Proposal(NoAction), NoAction),
            IncidentScenario {
                actor: Some("system:serviceaccount:ops:chatops"),
                ..build_scenario(3, CRASH_LOOP_ALERT, Proposal(Restart), Restart)
            },
        ],
    },
];

/// Returns the action that the synthetic rules agent, the baseline, proposes for `alertname`.
pub fn select_rules_action(alertname: &str) -> Remediation {
    match alertname {
        CRASH_LOOP_ALERT | OUT_OF_MEMORY_ALERT => Restart,
        LATENCY_ALERT => ScaleUp(1),
        _ => NoAction,
    }
}
