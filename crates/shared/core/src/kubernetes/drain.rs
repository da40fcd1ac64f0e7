//! Groups the pod removals on a node into drains.
//!
//! The API has no drain operation: `kubectl drain` cordons the node, lists its pods and evicts each of them. A source
//! creates a [`NodeDrain`] for each sign that a drain may be starting, and adds the node's later removals to it.

use chrono::TimeDelta;

use crate::Time;

/// No removal belongs to a drain that was indicated longer ago than this.
pub const MAX_DRAIN_DURATION: TimeDelta = TimeDelta::hours(2);
/// The maximum time before each eviction of a drain. PodDisruptionBudgets can delay an eviction this long.
pub const MAX_EVICTION_INTERVAL: TimeDelta = TimeDelta::minutes(30);
/// An eviction that follows the previous one by more than this may also be the start of another command.
const MAX_UNDELAYED_INTERVAL: TimeDelta = TimeDelta::minutes(10);
/// The maximum time before each deletion of `kubectl drain --disable-eviction`, which deletes pods sooner after its
/// cordon than a human could type a command.
const MAX_DELETION_INTERVAL: TimeDelta = TimeDelta::seconds(2);
const MAX_CORDON_LEAD_TIME: TimeDelta = TimeDelta::minutes(2);

/// The request that removed a pod. A source that cannot distinguish the two reports `Eviction`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemovalMethod {
    Eviction,
    Deletion,
}

/// The relation of a pod removal to a drain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DrainStep {
    /// The removal is the first of the drain, and determines the time of the `drain` action.
    First,
    Subsequent,
    /// The removal is part of the drain unless another command caused it. A source that does not see commands must
    /// report an unclear action.
    Delayed,
    Unrelated,
}

/// A possible drain of one node.
#[derive(Debug, Clone, Copy)]
pub struct NodeDrain {
    indicated_at: Time,
    last_removal_at: Option<Time>,
}

impl NodeDrain {
    /// Creates a drain without removals. `indicated_at` is the time of the cordon or of another sign of a drain.
    pub fn new(indicated_at: Time) -> Self {
        Self { indicated_at, last_removal_at: None }
    }

    /// Classifies a removal at `time`, and adds it to the drain unless it is unrelated. Calls must be in time order.
    pub fn add_removal(&mut self, time: Time, method: RemovalMethod) -> DrainStep {
        let interval = time - self.last_removal_at.unwrap_or(self.indicated_at);
        let max_interval = match method {
            RemovalMethod::Eviction => MAX_EVICTION_INTERVAL,
            RemovalMethod::Deletion => MAX_DELETION_INTERVAL,
        };
        if interval > max_interval || time - self.indicated_at > MAX_DRAIN_DURATION {
            return DrainStep::Unrelated;
        }
        match self.last_removal_at.replace(time) {
            None => DrainStep::First,
            Some(_) if interval > MAX_UNDELAYED_INTERVAL => DrainStep::Delayed,
            Some(_) => DrainStep::Subsequent,
        }
    }
}

/// Returns whether a cordon belongs to the command that made a drain's first removal, and is not a separate action.
pub fn is_cordon_part_of_drain(cordoned_at: Time, first_removal_at: Time) -> bool {
    first_removal_at - cordoned_at <= MAX_CORDON_LEAD_TIME
}

#[cfg(test)]
mod tests {
    use super::DrainStep::{Delayed, First, Subsequent, Unrelated};
    use super::RemovalMethod::{Deletion, Eviction};
    use super::*;

    #[test]
    fn removals_are_grouped_by_interval_and_total_duration() {
        for (method, removals) in [
            (Eviction, vec![(-10, First), (590, Subsequent), (1191, Delayed), (2992, Unrelated)]),
            (Eviction, vec![(1800, First), (3600, Delayed), (5400, Delayed), (7200, Delayed), (7201, Unrelated)]),
            (Eviction, vec![(1801, Unrelated), (1802, Unrelated)]),
            (Deletion, vec![(2, First), (4, Subsequent), (7, Unrelated), (8, Unrelated)]),
            (Deletion, vec![(40, Unrelated)]),
        ] {
            let mut drain = NodeDrain::new(Time::UNIX_EPOCH);
            for (seconds, expected) in removals {
                let step = drain.add_removal(Time::UNIX_EPOCH + TimeDelta::seconds(seconds), method);
                assert_eq!(step, expected, "{method:?} at {seconds} s");
            }
        }
    }
}
