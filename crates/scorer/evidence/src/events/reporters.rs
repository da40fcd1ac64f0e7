//! Detects an event stream that was filtered by the component that reported each event.

/// The controllers that report scaling, rollouts and the creation of pods.
const WORKLOAD_CONTROLLERS: [&str; 5] = [
    "deployment-controller",
    "replicaset-controller",
    "statefulset-controller",
    "daemonset-controller",
    "rollouts-controller",
];

/// The classes of reporters that occur in a file.
#[derive(Default, Clone, Copy)]
pub struct ReporterClasses {
    has_named_reporter: bool,
    has_kubelet: bool,
    has_workload_controller: bool,
}

impl ReporterClasses {
    /// Returns the class of `reporter`, which is empty if the export omits it.
    pub fn from_reporter(reporter: &str) -> Self {
        Self {
            has_named_reporter: !reporter.is_empty(),
            has_kubelet: reporter == "kubelet",
            has_workload_controller: WORKLOAD_CONTROLLERS.contains(&reporter),
        }
    }

    pub fn add_all(&mut self, other: Self) {
        self.has_named_reporter |= other.has_named_reporter;
        self.has_kubelet |= other.has_kubelet;
        self.has_workload_controller |= other.has_workload_controller;
    }

    pub fn has_all_classes(self) -> bool {
        self.has_kubelet && self.has_workload_controller
    }

    /// Returns a warning if the file names its reporters and lacks a class that actions are derived from.
    pub fn find_missing_class(self) -> Option<&'static str> {
        match self {
            Self { has_named_reporter: true, has_kubelet: false, .. } => {
                Some("the stream has no events from a kubelet, so it is treated as filtered and adds no coverage")
            }
            Self { has_named_reporter: true, has_workload_controller: false, .. } => Some(
                "the stream has no events from a workload controller, so it is treated as filtered and adds no coverage",
            ),
            _ => None,
        }
    }
}
