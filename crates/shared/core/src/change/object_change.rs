//! The result of classifying a write, before its target and actor are known.

use crate::action::{Action, ActionArguments, ActionKind};
use crate::evidence::ObservedAction;
use crate::kubernetes::Kind;
use crate::target::Target;

/// A classified change to an object: an action without a target.
#[derive(Debug, Clone, PartialEq)]
pub struct ObjectChange {
    pub kind: ActionKind,
    pub arguments: ActionArguments,
    pub previous_replicas: Option<u32>,
    pub previous_revision: Option<u64>,
    /// Whether the change sets a reloader's annotation or environment variable, which means that no human made it.
    pub is_from_reloader: bool,
}

impl ObjectChange {
    pub fn new(kind: ActionKind) -> Self {
        Self::with_arguments(kind, ActionArguments::default())
    }

    pub fn with_arguments(kind: ActionKind, arguments: ActionArguments) -> Self {
        Self { kind, arguments, previous_replicas: None, previous_revision: None, is_from_reloader: false }
    }

    pub fn new_scale(previous_replicas: Option<u32>, replicas: Option<u32>) -> Self {
        Self {
            previous_replicas,
            ..Self::with_arguments(ActionKind::Scale, ActionArguments { replicas, ..ActionArguments::default() })
        }
    }

    pub fn new_rollback(revision: Option<u64>, previous_revision: Option<u64>) -> Self {
        Self {
            previous_revision,
            ..Self::with_arguments(ActionKind::Rollback, ActionArguments { revision, ..ActionArguments::default() })
        }
    }

    pub fn new_edit(field: &str) -> Self {
        Self::with_arguments(
            ActionKind::Edit,
            ActionArguments { fields: vec![field.into()], ..ActionArguments::default() },
        )
    }

    /// Returns the change that the creation of an object of `kind` makes.
    pub fn new_creation(kind: Kind) -> Self {
        if kind.is_config() { Self::new(ActionKind::ConfigChange) } else { Self::new_edit(Action::CREATED) }
    }

    /// Converts the change to an action on `target`. `build_observed_action` supplies the time, actor and source.
    pub fn into_observed_action(
        self,
        target: Target,
        build_observed_action: impl FnOnce(Action) -> ObservedAction,
    ) -> ObservedAction {
        let Self { kind, arguments, previous_replicas, previous_revision, .. } = self;
        ObservedAction {
            previous_replicas,
            previous_revision,
            ..build_observed_action(Action { kind, target, arguments })
        }
    }
}
