//! Tests the gate's approval page in Chromium.

use serde_json::json;
use understudy_test_support::{Browser, Gate, wait_until};

use super::fixture::GateFixture;

pub fn check_approval_page(fixture: &GateFixture) {
    let reason = "<script>document.title = 'run'</script><img src=x> Latency doubled.";
    let [report_to_approve, report_to_reject] =
        [3, 4].map(|replicas| fixture.propose_action("scale", "web", json!({"replicas": replicas, "reason": reason})));
    let format_write_path =
        |report: &serde_json::Value| format!("/writes/{}", report["idempotency_key"].as_str().unwrap());
    let (browser, base_url) = (Browser::start(), &fixture.gate.url);
    let wait_for_text = |text: &str| wait_until(text, || browser.get_texts("main").concat().contains(text));
    let click_button = |report, write_command: &str| {
        browser.click_element(&format!("form[action='{}'] [value={write_command}]", format_write_path(report)))
    };

    browser.open_url(&base_url.replace("://", &format!("://alice:{}@", Gate::format_token("alice"))));
    for (width, is_dark) in [(1200, false), (360, true)] {
        browser.emulate_display(width, is_dark);
        browser.open_url(base_url);
        [reason, "spec.replicas: 3", "Agreed with on-call in 30 of 31", "The HPA api"]
            .into_iter()
            .for_each(wait_for_text);
        assert!(!browser.has_horizontal_overflow(), "the page overflows horizontally at {width} pixels");
    }
    assert_eq!(browser.evaluate_expression("document.querySelectorAll('script, img').length"), 0);
    assert_eq!(json!(browser.take_console_entries()), json!([]));

    click_button(&report_to_reject, "reject");
    wait_for_text("Nothing was done: `reason` must not be empty");
    browser.type_text("textarea", "too many\n");
    click_button(&report_to_reject, "reject");
    wait_for_text("alice: too many");

    browser.open_url(base_url);
    browser.type_text("#switch [name=reason]", "a drill");
    browser.click_element("[value=stop]");
    wait_for_text("alice has stopped all writes: a drill");
    click_button(&report_to_approve, "approve");
    wait_for_text("Nothing was done");
    browser.open_url(base_url);
    browser.click_element("[value=resume]");
    wait_for_text("Stop all writes");

    click_button(&report_to_approve, "approve");
    wait_for_text("the API server accepted it");
    assert_eq!(fixture.cluster.get_resource("-n shop deployment/web")["spec"]["replicas"], 3);
    click_button(&report_to_approve, "undo");
    wait_for_text("alice asked to undo");
}
