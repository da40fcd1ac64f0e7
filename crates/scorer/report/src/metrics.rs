//! Renders `metrics.prom`: one cumulative counter, and gauges for all values that can decrease.

use std::collections::{BTreeMap, BTreeSet};

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, Result, TextEncoder};
use strum::VariantArray;
use understudy_core::action::ActionKind;
use understudy_core::escape::escape_line;
use understudy_core::promotion::ClassStatus;
use understudy_core::scoring::{Verdict, VerdictReason};

use crate::summary::VerdictCounts;
use crate::{ReportData, readiness};

/// Limits label cardinality, because namespaces come from unvalidated alert labels. The classes that are furthest from
/// promotion are omitted.
const MAX_CLASSES: usize = 2000;
const WINDOWS: [(&str, i64); 2] = [("7d", 7), ("30d", 30)];

/// Returns all metrics in the Prometheus text format.
pub fn render_metrics(data: &ReportData) -> Result<String> {
    let builder = MetricsBuilder { registry: Registry::new(), data };
    builder.register_result_counter()?;
    builder.register_window_gauges()?;
    builder.register_unscored_gauges()?;
    builder.register_class_gauges()?;
    builder.register_health_gauges()?;
    let mut families = builder.registry.gather();
    for metric in families.iter_mut().flat_map(MetricFamily::mut_metric) {
        let mut labels = metric.take_label();
        labels.iter_mut().for_each(|label| label.set_value(escape_line(label.value()).into_owned()));
        metric.set_label(labels);
    }
    TextEncoder::new().encode_to_string(&families)
}

struct MetricsBuilder<'a> {
    registry: Registry,
    data: &'a ReportData<'a>,
}

impl MetricsBuilder<'_> {
    fn register_metric<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        self.registry.register(Box::new(metric.clone())).map(|()| metric)
    }

    fn register_gauge(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.register_metric(GaugeVec::new(Opts::new(format!("agent_shadow_{name}"), help), labels)?)
    }

    /// Registers `agent_shadow_result_total`. Every series is initialized to zero, because Prometheus would otherwise
    /// miss its first increase.
    fn register_result_counter(&self) -> Result<()> {
        let help = "Scored incidents of all time, each counted once, a day after its end.";
        let labels = ["action_kind", "result", "agent", "cluster"];
        let total = self.register_metric(IntCounterVec::new(Opts::new("agent_shadow_result_total", help), &labels)?)?;
        for (cluster, agent, counts) in self.data.counter.iter_series() {
            for kind in ActionKind::PROPOSABLE.into_iter().chain([ActionKind::Unclear]).map(Some).chain([None]) {
                for verdict in Verdict::SCORED {
                    let labels = [ActionKind::get_name_or_none(kind), verdict.into(), agent, cluster];
                    total.with_label_values(&labels).inc_by(counts.get_count(kind, verdict));
                }
            }
        }
        Ok(())
    }

    fn register_window_gauges(&self) -> Result<()> {
        let labels = ["agent", "cluster", "action_kind", "window"];
        let ratio =
            self.register_gauge("agreement_ratio", "Share of the window's scored incidents that agree.", &labels)?;
        let help = "The window's incidents by current verdict.";
        let incidents = self.register_gauge("incidents", help, &[&labels[..], &["result"]].concat())?;
        for (window, days) in WINDOWS {
            let mut series: BTreeMap<_, VerdictCounts> = BTreeMap::new();
            for row in self.data.get_recent_rows(days) {
                let (cluster, agent) = self.data.counter.get_label_pair(row);
                let labels = [agent, cluster, ActionKind::get_name_or_none(row.get_action_kind()), window];
                series.entry(labels).or_default().increment(row.verdict);
            }
            for (labels, verdict_counts) in series {
                verdict_counts.compute_agreement_rate().inspect(|&rate| ratio.with_label_values(&labels).set(rate));
                for verdict in Verdict::ALL {
                    incidents
                        .with_label_values(&[&labels[..], &[verdict.into()]].concat())
                        .set(verdict_counts.get_count(verdict) as f64);
                }
            }
        }
        Ok(())
    }

    fn register_unscored_gauges(&self) -> Result<()> {
        let unscored =
            self.register_gauge("unscored", "Unscored incidents of the last 7 days.", &["agent", "cluster", "reason"])?;
        let help = "Scored incidents of the last 7 days whose ground truth is inferred.";
        let inferred = self.register_gauge("inferred", help, &["agent", "cluster"])?;
        let reasons: BTreeSet<_> =
            VerdictReason::VARIANTS.iter().filter(|reason| reason.to_verdict() == Verdict::Unscored).collect();
        for (cluster, agent, _) in self.data.counter.iter_series() {
            inferred.with_label_values(&[agent, cluster]).set(0.0);
            reasons.iter().for_each(|&reason| unscored.with_label_values(&[agent, cluster, reason.into()]).set(0.0));
        }
        for row in self.data.get_recent_rows(7) {
            let (cluster, agent) = self.data.counter.get_label_pair(row);
            if row.verdict == Verdict::Unscored {
                unscored.with_label_values(&[agent, cluster, row.why.into()]).inc();
            } else if row.verdict.is_scored() && row.inferred {
                inferred.with_label_values(&[agent, cluster]).inc();
            }
        }
        Ok(())
    }

    fn register_class_gauges(&self) -> Result<()> {
        type ValueGetter = fn(&ClassStatus) -> Option<f64>;
        let gauges: [(&str, &str, ValueGetter); 7] = [
            ("samples", "Samples since the version began or the class was demoted.", |status| {
                Some(status.shadow_progress.counts.samples.into())
            }),
            ("agreed", "The class's samples that agree.", |status| Some(status.shadow_progress.counts.agreed.into())),
            ("lower_bound", "Lower bound on the true agreement rate.", |status| {
                Some(status.shadow_progress.lower_bound)
            }),
            ("eligible", "1 when the class meets every threshold.", |status| {
                Some(status.shadow_progress.eligible.into())
            }),
            ("samples_needed", "Clean samples still needed.", |status| {
                status.shadow_progress.clean_samples_needed.map(f64::from)
            }),
            ("level", "0 shadow, 1 promoted, 2 autonomous.", |status| Some((status.level as u8).into())),
            ("demoted_timestamp_seconds", "When the latest active demotion took effect.", |status| {
                status.demotion.as_ref().map(|demotion| demotion.at.timestamp() as f64)
            }),
        ];
        let ranked_classes = readiness::rank_classes(self.data.promotion_status);
        for (name, help, value) in gauges {
            let labels = ["agent", "agent_version", "cluster", "action_kind", "namespace"];
            let gauge = self.register_gauge(&format!("class_{name}"), help, &labels)?;
            for class_status @ ClassStatus { class, .. } in
                ranked_classes.iter().take(MAX_CLASSES).map(|class| class.class_status)
            {
                let labels =
                    [&class.agent, &class.agent_version, &class.cluster, class.action_kind.as_str(), &class.namespace];
                value(class_status).inspect(|&value| gauge.with_label_values(&labels).set(value));
            }
        }
        Ok(())
    }

    fn register_health_gauges(&self) -> Result<()> {
        let last_run =
            self.register_gauge("last_success_timestamp_seconds", "When the scorer last wrote its reports.", &[])?;
        last_run.with_label_values::<&str>(&[]).set(self.data.get_generation_time().timestamp() as f64);
        let help = "The end of the latest interval that evidence covers; 0 if there is none.";
        let covered = self.register_gauge("covered_until_timestamp_seconds", help, &["cluster"])?;
        for (cluster, ..) in self.data.counter.iter_series() {
            let until = self.data.covered_until.get(cluster);
            until.inspect(|until| covered.with_label_values(&[cluster]).set(until.timestamp() as f64));
        }
        Ok(())
    }
}
