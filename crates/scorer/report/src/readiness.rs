//! Describes each class's promotion readiness with a label and a sentence, and ranks the classes.

use std::cmp::Reverse;

use understudy_core::promotion::{ClassStatus, PromotionLevel, PromotionProgress, PromotionStatus};

use crate::formatting;

/// The label of a class in the reports. Variants are in display order, so classes that need a decision come first. The
/// lowercased `Debug` name is a CSS class in `report.css`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadinessStatus {
    Ready,
    Autonomous,
    Promoted,
    Demoted,
    NotYet,
}

impl ReadinessStatus {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::Autonomous => "Autonomous",
            Self::Promoted => "Promoted",
            Self::Demoted => "Demoted",
            Self::NotYet => "Not yet",
        }
    }
}

pub struct ClassReadiness<'a> {
    pub class_status: &'a ClassStatus,
    pub status: ReadinessStatus,
}

/// Returns the classes sorted by [`ReadinessStatus`], and then by how close they are to promotion.
pub fn rank_classes(promotion_status: &PromotionStatus) -> Vec<ClassReadiness<'_>> {
    let mut classes: Vec<_> = promotion_status.classes.iter().map(ClassReadiness::from_class_status).collect();
    classes.sort_by_key(|class| {
        let PromotionProgress { clean_samples_needed, counts, .. } = class.class_status.shadow_progress;
        (class.status, counts.agreed == 0, clean_samples_needed.unwrap_or(u32::MAX), Reverse(counts.samples))
    });
    classes
}

/// Formats the report's headline, such as "1 of 12 classes is ready to promote".
pub fn format_headline(classes: &[ClassReadiness]) -> String {
    let count_classes = |status| classes.iter().filter(|class| class.status == status).count();
    let prefix = match (count_classes(ReadinessStatus::Ready), classes.len()) {
        (_, 0) => return "No agent has proposed an action yet".into(),
        (0, class_count) => format!("None of {} is ready to promote", formatting::format_count(class_count, "class")),
        (ready_count, class_count) => format!(
            "{ready_count} of {} {} ready to promote",
            formatting::format_count(class_count, "class"),
            if ready_count == 1 { "is" } else { "are" }
        ),
    };
    let other_statuses = [ReadinessStatus::Autonomous, ReadinessStatus::Promoted, ReadinessStatus::Demoted]
        .into_iter()
        .filter(|&status| count_classes(status) > 0);
    other_statuses
        .fold(prefix, |text, status| format!("{text}; {} {}", count_classes(status), status.get_label().to_lowercase()))
}

impl<'a> ClassReadiness<'a> {
    fn from_class_status(class_status: &'a ClassStatus) -> Self {
        let status = match class_status.level {
            _ if class_status.config_line.is_some() => ReadinessStatus::Ready,
            PromotionLevel::Autonomous => ReadinessStatus::Autonomous,
            PromotionLevel::Promoted => ReadinessStatus::Promoted,
            PromotionLevel::Shadow if class_status.demotion.is_some() => ReadinessStatus::Demoted,
            PromotionLevel::Shadow => ReadinessStatus::NotYet,
        };
        Self { class_status, status }
    }

    pub fn format_agreed_count(&self) -> String {
        format!(
            "{} of {}",
            self.class_status.shadow_progress.counts.agreed, self.class_status.shadow_progress.counts.samples
        )
    }

    pub fn format_lower_bound(&self) -> String {
        formatting::format_percent(self.class_status.shadow_progress.lower_bound)
    }

    /// Returns a sentence that states the class's level or what it needs to reach the next one.
    pub fn describe_next_step(&self) -> String {
        let ClassStatus { level, shadow_progress, autonomy, approval_alertnames, .. } = self.class_status;
        match (self.status, level, autonomy) {
            (ReadinessStatus::Ready, PromotionLevel::Shadow, _) => "Meets every threshold.".into(),
            (ReadinessStatus::Ready, ..) => "Has earned autonomy on approvals.".into(),
            (_, PromotionLevel::Shadow, _) => describe_remaining_samples(shadow_progress, "clean sample"),
            (_, PromotionLevel::Promoted, Some(autonomy)) => {
                format!(
                    "A person approves each write. For autonomy: {}",
                    describe_remaining_samples(autonomy, "approval").to_lowercase()
                )
            }
            (_, PromotionLevel::Promoted, None) => "A person approves each write, as this action always needs.".into(),
            (_, PromotionLevel::Autonomous, _) if approval_alertnames.is_empty() => {
                "Its writes need no approval.".into()
            }
            (_, PromotionLevel::Autonomous, _) => {
                let names = Vec::from_iter(approval_alertnames.iter().map(String::as_str)).join(", ");
                format!("Its writes need no approval, except those for {names}.")
            }
        }
    }

    /// Returns the reasons why the class's `[[promote]]` entries were ignored and, at the shadow level, its blockers.
    pub fn list_reasons(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        let ClassStatus { level, shadow_progress, ignored_lines, .. } = self.class_status;
        ignored_lines.iter().chain(shadow_progress.blockers.iter().filter(|_| *level == PromotionLevel::Shadow))
    }
}

/// Returns a sentence that states how many more of `unit` the class needs, and the estimated date.
fn describe_remaining_samples(progress: &PromotionProgress, unit: &str) -> String {
    let date_clause = progress.expected_on.map_or_default(|date| format!(", around {date} at this pace"));
    match progress.clean_samples_needed {
        Some(needed_count) => {
            format!("Needs {}{date_clause}.", formatting::format_count(needed_count as usize, &format!("more {unit}")))
        }
        None => "Out of reach for this version of the agent.".into(),
    }
}
