//! The information about a derivation window that all namespaces share.

use std::collections::BTreeSet;

use understudy_core::Time;
use understudy_core::intervals::IntervalSet;
use understudy_core::kubernetes::Kind;

use crate::revisions::RevisionCatalog;

pub struct AuditContext<'a> {
    /// The intervals that any audit log covers, regardless of its scope.
    pub covered_intervals: &'a IntervalSet,
    /// The kinds for which the window contains controller writes. The absence of a controller write is significant only
    /// for these kinds.
    pub controller_logged_kinds: BTreeSet<Kind>,
    pub catalog: &'a RevisionCatalog,
    /// The start of the next window. Object states are saved as they were immediately before this time.
    pub save_time: Time,
}
