//! Cross-checks the API server's audit log against the gate's ledger.

use std::collections::BTreeMap;

use serde_json::Value;
use understudy_test_support::{Cluster, Gate, Time};

/// Asserts that the ledger has an earlier decision, any required approval and an attempt for every request by
/// `username` other than reads and dry runs. Returns the HTTP status codes of those requests by idempotency key.
pub fn assert_every_write_was_authorized(cluster: &Cluster, username: &str, gate: &Gate) -> BTreeMap<String, Vec<u64>> {
    cluster.wait_for_audit_entry();
    let [decisions, rulings, attempts] = ["decision", "ruling", "attempt"].map(|event| gate.fetch_ledger_events(event));
    let parse_timestamp = |value: &Value| value.as_str().unwrap().parse::<Time>().unwrap();
    let mut status_codes_by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for entry in cluster.read_audit_events(username) {
        let is_read = ["get", "list"].contains(&entry["verb"].as_str().unwrap())
            || entry["objectRef"]["resource"] == "selfsubjectaccessreviews";
        if is_read
            || entry["stage"] == "RequestReceived"
            || entry["requestURI"].as_str().unwrap().contains("dryRun=All")
        {
            continue;
        }
        let key = entry["userAgent"].as_str().unwrap().split(['(', ')']).nth(1).unwrap();
        let precedes_request = |line: &&Value| {
            line["key"] == key && parse_timestamp(&line["at"]) < parse_timestamp(&entry["requestReceivedTimestamp"])
        };
        let decision = decisions
            .iter()
            .find(precedes_request)
            .unwrap_or_else(|| panic!("the ledger has no decision before the request {entry}"));
        let is_approved = rulings.iter().find(precedes_request).is_some_and(|ruling| ruling["approved"] == true);
        assert!(decision["decision"] == "auto_promote" || (decision["decision"] == "human_required" && is_approved));
        assert!(
            attempts.iter().any(|line| precedes_request(&line)),
            "the ledger has no attempt before the request {entry}"
        );
        status_codes_by_key.entry(key.into()).or_default().push(entry["responseStatus"]["code"].as_u64().unwrap());
    }
    status_codes_by_key
}
