//! Tests `report.html` in Chromium, loaded from a `file://` URL.

use serde_json::json;
use tempfile::TempDir;
use understudy_test_support::{Browser, CommandRunExt, Time, create_score_command, wait_until, write_file};

const HTML_INJECTION: &str = "</script><img src=x onerror=\"document.title='run'\">";

/// Scores 1,500 incidents without on-call actions and returns the URL of the report. The agent proposes scaling to zero
/// in the first incident and a restart in every tenth one after it.
fn generate_report(directory: &TempDir) -> String {
    let format_record = |index: u64| {
        let started_at = "2027-01-01T00:00:00Z".parse::<Time>().unwrap() + std::time::Duration::from_hours(index);
        let workload = format!("web-{index}");
        let proposal = match index {
            0 => {
                json!({"kind": "scale", "namespace": "shop", "workload": workload, "replicas": 0, "reason": HTML_INJECTION})
            }
            _ if index.is_multiple_of(10) => {
                json!({"kind": "rollout_restart", "namespace": "shop", "workload": workload})
            }
            _ => json!(null),
        };
        let alert = json!({"alertname": HTML_INJECTION, "namespace": "shop", "deployment": workload});
        let record = json!({"incident_id": index, "alert": alert, "agent": HTML_INJECTION, "started_at": started_at, "proposal": proposal});
        format!("{record}\n")
    };
    let shadow_path =
        write_file(directory.path().join("shadow.jsonl"), (0..1500).map(format_record).collect::<String>());
    create_score_command(&shadow_path, directory.path()).args(["--assume-complete", "--now", "2027-04-01"]).run();
    format!("file://{}", directory.path().join("report.html").display())
}

#[test]
#[ignore = "run by cargo xtask lab report"]
fn report_filters_rows_expands_timeline_and_fits_viewport() {
    let (directory, browser) = (TempDir::new().unwrap(), Browser::start());
    browser.open_url(&generate_report(&directory));
    assert_eq!(browser.get_texts("h1"), ["None of 2 classes is ready to promote; 1 demoted"]);
    let get_match_summary = || browser.get_texts("#matches").concat();
    assert!(get_match_summary().starts_with("Showing 25 of 1500"), "{}", get_match_summary());
    browser.click_element("#more");
    assert!(get_match_summary().starts_with("Showing 50 of 1500"), "{}", get_match_summary());

    browser.type_text("[name=verdict]", "overeager");
    assert!(get_match_summary().starts_with("Showing 25 of 150,"), "{}", get_match_summary());
    browser.type_text("[name=search]", "shop/WEB-0");
    assert!(get_match_summary().starts_with("Showing 1 of 1,"), "{}", get_match_summary());
    browser.click_element("#list summary");
    wait_until("the timeline to be rendered", || !browser.get_texts(".timeline").is_empty());
    let timeline = browser.get_texts(".timeline").concat();
    assert!(timeline.contains(&format!("proposed scale shop/web-0 (0 replicas): {HTML_INJECTION}")), "{timeline}");
    assert!(timeline.contains("(nobody_acted)") && timeline.contains("(out_of_bounds)"), "{timeline}");
    assert_eq!(
        browser.evaluate_expression("[document.images.length, performance.getEntriesByType('resource').length]"),
        json!([0, 0])
    );

    let mut backgrounds = Vec::new();
    for (width, is_dark) in [(1440, false), (800, true), (360, false)] {
        browser.emulate_display(width, is_dark);
        assert!(!browser.has_horizontal_overflow(), "the page overflows horizontally at {width} pixels");
        backgrounds.push(browser.evaluate_expression("getComputedStyle(document.body).backgroundColor"));
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    assert_eq!(browser.take_console_entries(), Vec::<serde_json::Value>::new());
}
