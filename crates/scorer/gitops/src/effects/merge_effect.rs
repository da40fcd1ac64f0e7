//! Defines a classified change, before it is combined with its merge's metadata into an observed action.

use understudy_core::action::ActionKind;
use understudy_core::change::ObjectChange;
use understudy_core::target::{ObjectRef, Target};

/// One classified change that a merge made to one target.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MergeEffect {
    pub target: Target,
    pub change: ObjectChange,
    /// The changed object, if it is not the target itself.
    pub object: Option<ObjectRef>,
    /// Whether the target or the kind of change was derived by a heuristic.
    pub is_inferred: bool,
    /// Whether this is a rollback to a revision older than the previous one.
    pub skips_revisions: bool,
}

impl MergeEffect {
    pub fn new(target: Target, change: ObjectChange) -> Self {
        Self { target, change, object: None, is_inferred: false, skips_revisions: false }
    }

    /// Creates an unclear effect on `target`. A target without a namespace would denote a node, so it is widened to the
    /// entire cluster.
    pub fn new_unclear(target: Target) -> Self {
        Self::new(
            if target.namespace.is_some() { target } else { Target::default() },
            ObjectChange::new(ActionKind::Unclear),
        )
    }

    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        let (change, other_change) = (&self.change, &other.change);
        self.target.matches(&other.target)
            && change.kind == other_change.kind
            && change.arguments == other_change.arguments
    }
}
