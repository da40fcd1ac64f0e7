//! The runner's Prometheus metrics. Label values come from the code or the config and never from an alert, which bounds
//! their cardinality.

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, exponential_buckets,
};

pub struct Metrics {
    registry: Registry,
    pub webhooks: IntCounterVec,
    pub webhook_seconds: Histogram,
    pub alerts: IntCounterVec,
    pub incidents: IntCounter,
    pub records: IntCounterVec,
    pub run_seconds: HistogramVec,
    pub tokens: IntCounterVec,
    pub waiting_incidents: IntGaugeVec,
    pub running_incidents: IntGaugeVec,
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let build_opts = |name: &str, help: &str| Opts::new(name, help).namespace("understudy_runner");
        let register_counter =
            |name, help, labels| register_metric(&registry, IntCounterVec::new(build_opts(name, help), labels));
        let register_gauge =
            |name, help| register_metric(&registry, IntGaugeVec::new(build_opts(name, help), &["agent"]));
        let build_histogram_opts = |name, help, first_bucket_seconds| {
            HistogramOpts::from(build_opts(name, help))
                .buckets(exponential_buckets(first_bucket_seconds, 4.0, 7).expect("the bucket parameters are valid"))
        };
        let webhook_seconds = build_histogram_opts(
            "webhook_duration_seconds",
            "Webhook response time, including the journal sync",
            0.001,
        );
        let run_seconds = build_histogram_opts("run_duration_seconds", "Duration of an agent run", 0.25);
        let metrics = Self {
            webhooks: register_counter("webhooks_total", "Webhook requests, by response status code", &["code"][..]),
            webhook_seconds: register_metric(&registry, Histogram::with_opts(webhook_seconds)),
            alerts: register_counter("alerts_total", "Alerts received in webhooks, including repeats", &["result"]),
            incidents: register_metric(
                &registry,
                IntCounter::with_opts(build_opts("incidents_total", "Incidents opened")),
            ),
            records: register_counter("records_total", "Records, by run outcome or skip reason", &["agent", "result"]),
            run_seconds: register_metric(&registry, HistogramVec::new(run_seconds, &["agent"])),
            tokens: register_counter("tokens_total", "Tokens used by agent runs", &["agent"]),
            waiting_incidents: register_gauge("waiting_incidents", "Incidents in an agent's queue"),
            running_incidents: register_gauge("running_incidents", "Agent runs in progress"),
            registry,
        };
        // Initialize each series to zero, because `increase()` misses the first increment of a new series.
        for code in ["200", "400", "401", "408", "413", "503"] {
            metrics.webhooks.with_label_values(&[code]);
        }
        for result in ["stored", "ignored", "rejected", "truncated"] {
            metrics.alerts.with_label_values(&[result]);
        }
        metrics
    }
}

impl Metrics {
    /// Registers and returns the `watching` gauge. Call it only when a watcher runs, so that 0 always indicates a
    /// fault.
    pub fn register_watching_gauge(&self) -> IntGauge {
        register_metric(
            &self.registry,
            IntGauge::new("understudy_runner_watching", "Whether the watcher is connected to the cluster"),
        )
    }

    /// Encodes all metrics in the Prometheus text format.
    pub fn encode_text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("gathered metrics are well formed")
    }
}

fn register_metric<C: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<C>) -> C {
    let metric = metric.expect("metric names are valid");
    registry.register(Box::new(metric.clone())).expect("metric names are distinct");
    metric
}
