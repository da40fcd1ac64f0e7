//! Computes the SVG paths that plot a class's lower bound and agreement rate over time.

use chrono::NaiveDate;
use understudy_core::promotion::{CountsSnapshot, compute_lower_bound};

use crate::ReportData;
use crate::readiness::ClassReadiness;

/// The size of the plot area, in the units of the template's `viewBox`.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 100.0;
const MAX_POINTS: usize = 100;

pub struct AgreementChart<'a> {
    pub class: &'a ClassReadiness<'a>,
    pub start_date: NaiveDate,
    pub end_date: NaiveDate,
    pub lower_bound_path: String,
    pub agreement_path: String,
    pub threshold_y: f64,
}

impl<'a> AgreementChart<'a> {
    /// Builds the chart of `class`. Returns `None` if the class has no agreeing sample.
    pub fn from_class(class: &'a ClassReadiness<'a>, data: &ReportData) -> Option<Self> {
        let thresholds = &data.promotion_status.thresholds;
        let snapshots: Vec<_> = class
            .class_status
            .shadow_progress
            .snapshots
            .iter()
            .filter(|snapshot| snapshot.counts.samples > 0)
            .collect();
        let (first, last) = (snapshots.first()?, snapshots.last().filter(|last| last.counts.agreed > 0)?);
        let total_seconds = (data.get_generation_time().max(last.at) - first.at).as_seconds_f64().max(1.0);
        let build_step_path = |get_value: &dyn Fn(&CountsSnapshot) -> f64| {
            let downsampled = snapshots.iter().step_by(snapshots.len().div_ceil(MAX_POINTS)).chain([last]);
            let path = downsampled.map(|snapshot| {
                format!(
                    "H{:.1}V{:.1}",
                    (snapshot.at - first.at).as_seconds_f64() / total_seconds * WIDTH,
                    to_y_coordinate(get_value(snapshot))
                )
            });
            format!("M0 {:.1}{}H{WIDTH}", to_y_coordinate(get_value(first)), path.collect::<String>())
        };
        Some(Self {
            class,
            start_date: first.at.date_naive(),
            end_date: data.get_generation_time().date_naive(),
            lower_bound_path: build_step_path(&|snapshot| {
                compute_lower_bound(snapshot.counts.agreed, snapshot.counts.samples, thresholds.confidence)
            }),
            agreement_path: build_step_path(&|snapshot| snapshot.counts.compute_agreement_rate()),
            threshold_y: to_y_coordinate(thresholds.min_lower_bound).round(),
        })
    }
}

/// Converts a `ratio` from 0 to 1 to an SVG y coordinate, which increases downwards.
fn to_y_coordinate(ratio: f64) -> f64 {
    (1.0 - ratio) * HEIGHT
}
