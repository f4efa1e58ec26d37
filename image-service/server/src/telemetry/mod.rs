//! Collects what every part of the service counts with the `metrics` macros.

mod process;

use std::time::Duration;

use metrics::{describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

/// The bounds of every histogram, all of which measure seconds.
const BUCKETS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0];

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Telemetry(PrometheusHandle);

impl Telemetry {
    /// A metric that is looked up before this call counts nothing.
    pub fn install() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&BUCKETS);
        let handle = builder.and_then(PrometheusBuilder::install_recorder);
        let handle = handle.expect("there are buckets, and a process serves once");
        process::start();
        Self(handle)
    }

    /// Folds samples into their histograms. They would pile up if nobody scraped.
    pub async fn keep_up(self) {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            self.0.run_upkeep();
        }
    }

    /// In Prometheus' text format.
    pub fn render(&self) -> String {
        process::measure();
        self.0.render() + &process::cpu_time()
    }
}

/// Sets a gauge that is measured anew for each scrape.
pub fn set(name: &'static str, help: &'static str, value: f64) {
    describe_gauge!(name, help);
    gauge!(name).set(value);
}
