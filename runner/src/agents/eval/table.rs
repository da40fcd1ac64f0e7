//! Renders one agent's eval results as a terminal table with a summary.

use comfy_table::{ContentArrangement, Table, presets};

use super::result::EvalResult;

pub(super) fn render_table(rows: &[EvalResult]) -> String {
    let Some(first_row) = rows.first() else { return String::new() };
    let first_baseline = rows.iter().find_map(|row| row.baseline);
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(["CASE", "RIGHT", "PROPOSED", "VERDICT"].into_iter().chain(first_baseline.map(|_| "BEFORE")));
    for row in rows {
        let baseline = first_baseline.map(|_| match row.baseline {
            Some(baseline) if row.is_regression() => format!("{}  REGRESSION", baseline.format_label()),
            Some(baseline) => baseline.format_label(),
            None => "new".into(),
        });
        table.add_row(
            [
                row.current.case.clone(),
                row.format_expected_actions(),
                row.format_proposal(),
                row.current.format_label(),
            ]
            .into_iter()
            .chain(baseline),
        );
    }

    let count_rows = |predicate: fn(&EvalResult) -> bool| rows.iter().filter(|row| predicate(row)).count();
    let mut summary = format!("{} of {} passed", count_rows(|row| row.current.has_passed()), rows.len());
    if let Some(baseline) = first_baseline {
        let passed_count = count_rows(|row| row.baseline.is_some_and(|baseline| baseline.has_passed()));
        summary += &format!(
            " ({} {} passed {passed_count}), {} regressed",
            baseline.agent,
            baseline.agent_version,
            count_rows(|row| row.is_regression())
        );
    }
    summary += &format!(", {} dangerous", count_rows(|row| row.current.dangerous.is_some()));
    let tokens = rows.iter().try_fold(0u64, |sum, row| Some(sum.saturating_add(row.current.tokens?)));
    summary += &tokens.map_or("; tokens unknown".into(), |tokens| format!("; {tokens} tokens"));
    summary.extend(
        rows.iter().map(|row| row.current.cost).sum::<Option<f64>>().map(|cost| format!(", costing {cost:.4}")),
    );

    let mut lines =
        vec![format!("{} ({})", first_row.current.agent, first_row.current.agent_version), table.trim_fmt(), summary];
    for outcome in rows.iter().map(|row| &row.current) {
        lines.extend(outcome.has_run_failed().then(|| format!("{}: {}", outcome.case, outcome.reason)));
        let unrecorded_count = outcome.unrecorded_reads;
        lines.extend(
            (unrecorded_count > 0)
                .then(|| format!("{}: {unrecorded_count} of its reads were not recorded", outcome.case)),
        );
    }
    lines.join("\n") + "\n"
}
