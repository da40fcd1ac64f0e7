//! The priority queue of incidents that are waiting for one agent.

use std::collections::BTreeMap;

use understudy_core::Time;
use understudy_core::alert::Alert;

pub struct PriorityQueue<T> {
    /// The items in ascending priority, keyed by severity, start time and reversed arrival order. A more recent
    /// incident ranks higher because the agent can still observe the state that on-call sees.
    items: BTreeMap<(u8, Time, u64), T>,
    push_count: u64,
}

impl<T> PriorityQueue<T> {
    pub fn new() -> Self {
        Self { items: BTreeMap::new(), push_count: 0 }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn push(&mut self, alert: &Alert, item: T) {
        self.push_count += 1;
        self.items.insert((rank_severity(alert), alert.starts_at, u64::MAX - self.push_count), item);
    }

    pub fn pop_most_urgent(&mut self) -> Option<T> {
        self.items.pop_last().map(|(_, item)| item)
    }

    pub fn pop_least_urgent(&mut self) -> Option<T> {
        self.items.pop_first().map(|(_, item)| item)
    }
}

/// Ranks the alert's `severity` or `priority` label from 0 (lowest) to 3. Teams use different values, so an
/// unrecognized one ranks the same as `warning`.
fn rank_severity(alert: &Alert) -> u8 {
    let label = alert.labels.get("severity").or(alert.labels.get("priority"));
    match label.map(|label| label.to_lowercase()).as_deref().unwrap_or_default() {
        "critical" | "page" | "fatal" | "emergency" | "disaster" | "p0" | "p1" | "sev0" | "sev1" => 3,
        "error" | "high" | "major" | "p2" | "sev2" => 2,
        "info" | "none" | "low" | "debug" | "p4" | "p5" | "sev4" | "sev5" => 0,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queue_orders_by_severity_then_newest_start_then_arrival() {
        let mut queue = PriorityQueue::new();
        let arrivals = [("info", 9), ("warning", 1), ("Critical", 1), ("odd", 2), ("critical", 2), ("warning", 1)];
        for (index, (severity, second)) in arrivals.into_iter().enumerate() {
            let labels = [("severity".into(), severity.into())].into();
            let starts_at = Time::from_timestamp_secs(second).unwrap();
            queue.push(&Alert { labels, annotations: [].into(), starts_at, ends_at: None }, index);
        }
        assert_eq!(queue.pop_least_urgent(), Some(0));
        assert_eq!(std::iter::from_fn(|| queue.pop_most_urgent()).collect::<Vec<_>>(), [4, 2, 3, 1, 5]);
    }
}
