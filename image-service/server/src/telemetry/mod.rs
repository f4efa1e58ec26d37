//! Collects what every part of the service counts with the `metrics` macros.

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

/// The bounds of every histogram, all of which measure seconds.
const BUCKETS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0];

#[derive(Clone)]
pub struct Telemetry(PrometheusHandle);

impl Telemetry {
    /// A metric that is looked up before this call counts nothing.
    pub fn install() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&BUCKETS);
        let handle = builder.and_then(PrometheusBuilder::install_recorder);
        Self(handle.expect("there are buckets, and a process serves once"))
    }

    /// In Prometheus' text format.
    pub fn render(&self) -> String {
        self.0.render()
    }
}
