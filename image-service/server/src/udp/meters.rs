//! The metrics of the data path. Each is looked up once, so counting costs one atomic addition.

use metrics::{Counter, Gauge, Histogram, describe_counter, describe_gauge, describe_histogram};

type Labels<'a> = &'a [(&'static str, &'static str)];

pub fn counter(what: &str, help: &'static str, labels: Labels<'_>) -> Counter {
    let name = format!("lostwax_udp_{what}_total");
    describe_counter!(name.clone(), help);
    metrics::counter!(name, labels)
}

pub fn gauge(what: &str, help: &'static str, labels: Labels<'_>) -> Gauge {
    let name = format!("lostwax_udp_{what}");
    describe_gauge!(name.clone(), help);
    metrics::gauge!(name, labels)
}

pub struct Meters {
    pub sessions: Counter,
    pub rejections: Counter,
    pub demand_fetches: Counter,
    pub background_fetches: Counter,
    pub refused_fetches: Counter,
    pub read_errors: Counter,
    pub read_ahead: Counter,
    pub demand_seconds: Histogram,
}

impl Meters {
    pub fn new() -> Self {
        let fetches = |kind| counter("fetches", "Fetches answered with data", &[("kind", kind)]);
        describe_histogram!(
            "lostwax_udp_demand_seconds",
            "How long a fetch that a guest waits for stays in the service"
        );
        Self {
            sessions: counter("handshakes", "Handshakes with the right key", &[]),
            rejections: counter(
                "rejections",
                "Datagrams of an unknown deployment, key, session or version",
                &[],
            ),
            demand_fetches: fetches("demand"),
            background_fetches: fetches("background"),
            refused_fetches: counter("refused_fetches", "Fetches answered with a refusal", &[]),
            read_errors: counter("read_errors", "Fetches that the store failed", &[]),
            read_ahead: counter("read_ahead_chunks", "Chunks read before a node asked", &[]),
            demand_seconds: metrics::histogram!("lostwax_udp_demand_seconds"),
        }
    }
}
