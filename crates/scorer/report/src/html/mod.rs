//! Renders `report.html`, a self-contained file that makes no network requests. Only the incident list requires
//! JavaScript.

mod chart;
mod incidents;

use std::io::{self, Write};

use askama::Template;
use understudy_core::escape::escape_text;
use understudy_core::scoring::{Verdict, VerdictReason};

use self::chart::AgreementChart;
pub use self::incidents::write_data_blocks;
use crate::comparison::{self, AgentComparison};
use crate::readiness::{self, ClassReadiness};
use crate::summary::AgentSummary;
use crate::{ReportData, formatting, gate};

/// The number of classes that are visible initially, which fill about one screen. The others are collapsed.
const MAX_VISIBLE_CLASSES: usize = 6;
/// The maximum number of classes on the page. The others appear only in `promotion.json`.
const MAX_LISTED_CLASSES: usize = 500;

#[derive(Template)]
#[template(path = "report.html")]
struct ReportTemplate<'a> {
    data: &'a ReportData<'a>,
    headline: String,
    visible_classes: &'a [ClassReadiness<'a>],
    collapsed_classes: &'a [ClassReadiness<'a>],
    unlisted_count: usize,
    charts: Vec<AgreementChart<'a>>,
    agents: &'a [AgentSummary<'a>],
    comparison: &'a AgentComparison,
    unscored: &'a [(VerdictReason, usize)],
    scored_count: usize,
    inferred_count: usize,
    pending_count: usize,
}

/// The closing tags of the page.
pub const PAGE_SUFFIX: &str = "</body>\n</html>\n";

/// Writes the page up to the incident data. The caller must then call [`write_data_blocks`] for all rows, oldest first,
/// and append [`PAGE_SUFFIX`].
pub fn write_page_prefix(data: &ReportData, writer: &mut dyn Write) -> io::Result<()> {
    let classes = readiness::rank_classes(data.promotion_status);
    let listed_classes = &classes[..classes.len().min(MAX_LISTED_CLASSES)];
    let (visible_classes, collapsed_classes) = listed_classes.split_at(listed_classes.len().min(MAX_VISIBLE_CLASSES));
    let page = ReportTemplate {
        data,
        headline: readiness::format_headline(&classes),
        visible_classes,
        collapsed_classes,
        unlisted_count: classes.len() - listed_classes.len(),
        charts: classes
            .iter()
            .filter_map(|class| AgreementChart::from_class(class, data))
            .take(MAX_VISIBLE_CLASSES)
            .collect(),
        agents: &data.totals.agents,
        comparison: &data.totals.comparison,
        unscored: &data.totals.unscored,
        scored_count: data.totals.verdicts.count_scored(),
        inferred_count: data.totals.inferred_count,
        pending_count: data.totals.verdicts.get_count(Verdict::Pending),
    };
    writer.write_all(escape_text(&page.render().map_err(io::Error::other)?).as_bytes())
}

impl ReportTemplate<'_> {
    const STYLE: &'static str = include_str!("../../templates/report.css");
    const SCRIPT: &'static str = include_str!("../../templates/report.js");
}
