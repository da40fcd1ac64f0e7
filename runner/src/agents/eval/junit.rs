//! Renders eval results as JUnit XML, with one test suite per agent and one test case per golden case.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use understudy_core::escape::escape_text;

use super::result::EvalResult;

pub(super) fn render_report(suites: &[Vec<EvalResult>]) -> Vec<u8> {
    let (mut report, mut xml) = (Report::unnamed(), Vec::new());
    report.add_test_suites(suites.iter().map(|rows| build_suite(rows)));
    report.serialize(&mut xml).expect("writing to a Vec should not fail");
    xml
}

fn build_suite(rows: &[EvalResult]) -> TestSuite {
    let mut suite = TestSuite::new(escape_unprintable(rows.first().map_or("", |row| &row.current.agent)));
    suite.add_test_cases(rows.iter().map(build_test_case));
    suite
}

fn build_test_case(row: &EvalResult) -> TestCase {
    let status = if row.current.has_passed() { TestCaseStatus::success() } else { build_failure_status(row) };
    let mut test_case = TestCase::new(escape_unprintable(&row.current.case), status);
    test_case.set_classname(escape_unprintable(&row.current.agent));
    test_case
}

fn build_failure_status(row: &EvalResult) -> TestCaseStatus {
    let kind = if row.current.has_run_failed() { NonSuccessKind::Error } else { NonSuccessKind::Failure };
    let regression = if row.is_regression() { "regression, " } else { "" };
    let message = format!(
        "{regression}{}: proposed {}; expected {}",
        row.current.format_label(),
        row.format_proposal(),
        row.format_expected_actions()
    );
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(escape_unprintable(&message)).set_description(escape_unprintable(&row.current.reason));
    status
}

/// Replaces unprintable characters with visible escapes. quick-junit escapes markup, but it deletes tabs and terminal
/// escape sequences, and it keeps U+FFFE and U+FFFF, which XML forbids.
fn escape_unprintable(text: &str) -> String {
    let replace_character =
        |text: String, character: char| text.replace(character, &character.escape_default().to_string());
    ['\t', '\u{fffe}', '\u{ffff}'].into_iter().fold(escape_text(text).into_owned(), replace_character)
}
