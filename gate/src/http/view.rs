//! View models for the approval page template.

use askama::Template;
use chrono::Utc;
use understudy_core::escape::escape_line;
use understudy_core::ledger::{SideEffect, WriteStatus};
use understudy_gate_engine::{Engine, Error, StopRecord, WriteRecord};

use crate::access::Approver;
use crate::formatting::{self, DiffLine};

/// The maximum number of diff lines per write on the index page. A longer diff can be approved only on its own page.
pub const MAX_INDEX_DIFF_LINES: usize = 40;

#[derive(Template)]
#[template(path = "page.html")]
pub struct PageTemplate<'a> {
    pub approver: &'a Approver,
    pub stop: Option<StopRecord>,
    pub error_message: Option<String>,
    pub cards: Vec<WriteCard>,
    /// `Some` only on the index page.
    pub index: Option<IndexSection>,
}

pub struct IndexSection {
    pub omitted_card_count: i64,
    pub recent_writes: Vec<WriteRecord>,
}

pub struct WriteCard {
    pub write: WriteRecord,
    pub diff_lines: Vec<DiffLine>,
    pub omitted_line_count: usize,
    /// The `(label, value)` pairs to show below the diff.
    pub properties: Vec<(&'static str, String)>,
}

impl WriteCard {
    pub async fn from_write(mut write: WriteRecord, max_line_count: usize, engine: &Engine) -> Result<Self, Error> {
        let mut diff_lines = Vec::new();
        if let Some(plan) = &mut write.plan {
            diff_lines = formatting::build_diff_lines(&plan.diff);
            // Free the states: a page has many cards, and each diff can be megabytes long.
            (plan.diff.old_state, plan.diff.new_state) = Default::default();
        }
        let omitted_line_count = diff_lines.len().saturating_sub(max_line_count);
        diff_lines.truncate(max_line_count);
        let properties = formatting::list_properties(&write, format_track_record(engine, &write).await?);
        Ok(Self { write, diff_lines, omitted_line_count, properties })
    }

    fn is_irreversible(&self) -> bool {
        self.write.side_effect == SideEffect::Irreversible
    }

    /// Returns the command, label and CSS class of each button to show for the write.
    fn list_buttons(&self) -> &'static [(&'static str, &'static str, &'static str)] {
        let write = &self.write;
        match write.status {
            WriteStatus::Unknown => &[("mark-applied", "It happened", ""), ("mark-failed", "It did not happen", "")],
            WriteStatus::Applied if write.plan.as_ref().is_some_and(|plan| plan.undo.is_some()) => {
                &[("undo", "Propose an undo", "")]
            }
            _ if self.omitted_line_count > 0 || Utc::now() >= write.expires_at => &[],
            WriteStatus::Pending => &[("approve", "Approve and apply", "primary"), ("reject", "Reject", "danger")],
            _ if write.is_retryable() => &[("retry", "Try again", ""), ("reject", "Withdraw", "danger")],
            _ => &[],
        }
    }

    /// Returns whether any added line of the diff contains a masked value.
    fn has_masked_values(&self) -> bool {
        self.diff_lines.iter().any(|line| line.sign == '+' && line.text.contains(understudy_redact::MASK))
    }

    fn has_reason_field(&self) -> bool {
        matches!(self.write.status, WriteStatus::Pending | WriteStatus::Unknown) || self.write.is_retryable()
    }
}

pub async fn format_track_record(engine: &Engine, write: &WriteRecord) -> Result<Option<String>, Error> {
    let Some(class) = &write.class else { return Ok(None) };
    let (class_status, approved_count, rejected_count) = engine.get_reader().load_track_record(class.clone()).await?;
    let shadow_summary = class_status.map_or("The scorer has no record of it".into(), |class_status| {
        let (counts, lower_bound_percent) =
            (class_status.shadow_progress.counts, (class_status.shadow_progress.lower_bound * 100.0).floor());
        format!(
            "Agreed with on-call in {} of {} incidents (true rate at least {lower_bound_percent}%)",
            counts.agreed, counts.samples
        )
    });
    Ok(Some(format!("{shadow_summary}. Here: {approved_count} approved, {rejected_count} rejected.")))
}
