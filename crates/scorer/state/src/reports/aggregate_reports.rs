//! The reports that aggregate over all rows: `promotion.json`, `summary.csv`, `report.md`, the metrics and the overview.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use understudy_core::Time;
use understudy_core::escape::escape_json;
use understudy_core::promotion::{Approval, PromotionInputs, PromotionStatus};
use understudy_core::scoring::VerdictSummary;
use understudy_report::{ReportData, ReportTotals, csv, markdown, metrics, terminal};
use understudy_storage::replace_file;

use super::row_reports::RowReports;
use crate::metadata::StateMetadata;
use crate::output_directory::OutputDirectory;

pub struct AggregateInputs<'a> {
    pub rows: &'a [VerdictSummary<'a>],
    pub metadata: &'a StateMetadata,
    /// The approvals in time order, with cluster aliases resolved.
    pub approvals: &'a [Approval],
    /// Maps each cluster to the end of the latest interval that any evidence covers.
    pub covered_until: &'a BTreeMap<String, Time>,
}

/// The results that the caller still has to write or print.
pub struct AggregateOutput {
    pub promotion_status: PromotionStatus,
    pub metrics: String,
    pub overview: Vec<u8>,
}

impl AggregateInputs<'_> {
    /// Writes every report except `metrics.prom`, including `row_reports`.
    pub fn write_reports(&self, row_reports: RowReports, directory: &OutputDirectory) -> Result<AggregateOutput> {
        let Self { rows, metadata, approvals, covered_until } = *self;
        let StateMetadata { annotations, settings, counter, tools, threshold_changes, now, .. } = metadata;
        let inputs = PromotionInputs {
            rows,
            approvals,
            demotions: &annotations.demotions,
            reviews: &annotations.reviews,
            promotions: &settings.promote,
        };
        let (promotion_status, totals) = rayon::join(
            || PromotionStatus::from_inputs(inputs, &settings.promotion, *now),
            || ReportTotals::from_rows(rows),
        );
        let cluster_notices = &metadata.list_cluster_notices(rows);
        let data = ReportData {
            rows,
            totals: &totals,
            promotion_status: &promotion_status,
            counter,
            tools,
            threshold_changes,
            cluster_notices,
            covered_until,
        };
        let write_short_reports = || {
            let (get_path, mut overview) = (|name| directory.get_report_path(name), Vec::new());
            terminal::write_overview(&data, &mut overview)?;
            replace_file(&get_path("promotion.json"), |file| {
                writeln!(file, "{}", escape_json(&serde_json::to_string_pretty(&promotion_status)?))
            })?;
            replace_file(&get_path("summary.csv"), |file| csv::write_summary(&totals, file))?;
            replace_file(&get_path("report.md"), |file| markdown::write_report(&data, file))?;
            anyhow::Ok((metrics::render_metrics(&data)?, overview))
        };
        let (row_result, short_result) = rayon::join(|| row_reports.commit(directory, &data), write_short_reports);
        let (metrics, overview) = row_result.and(short_result)?;
        Ok(AggregateOutput { promotion_status, metrics, overview })
    }
}
