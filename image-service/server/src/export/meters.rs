//! What the exports count.

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};

use super::disk::Fault;

fn by_protocol(name: &'static str, help: &'static str, protocol: &'static str) -> Counter {
    describe_counter!(name, help);
    counter!(name, "protocol" => protocol)
}

pub struct Meters {
    pub requests: Counter,
    pub sent_bytes: Counter,
    pub refused_writes: Counter,
    read_errors: Counter,
}

impl Meters {
    pub fn new(protocol: &'static str) -> Self {
        let meter = |name, help| by_protocol(name, help, protocol);
        Self {
            requests: meter("lostwax_export_requests_total", "NBD and AoE requests"),
            sent_bytes: meter(
                "lostwax_export_sent_bytes_total",
                "Bytes of answers to NBD and AoE requests",
            ),
            refused_writes: meter(
                "lostwax_export_refused_writes_total",
                "Attempts to write to an export",
            ),
            read_errors: meter(
                "lostwax_export_read_errors_total",
                "Reads of an export that failed, through damage or an outage of the store",
            ),
        }
    }

    /// Of a read that is not answered with its bytes.
    pub fn count(&self, fault: Fault) {
        if fault != Fault::Withdrawn {
            self.read_errors.increment(1);
        }
    }
}

pub struct Connections {
    pub open: Gauge,
    pub refused: Counter,
}

impl Connections {
    pub fn new() -> Self {
        const OPEN: &str = "lostwax_export_connections";
        describe_gauge!(OPEN, "Open NBD connections");
        Self {
            open: gauge!(OPEN, "protocol" => "nbd"),
            refused: by_protocol(
                "lostwax_export_refused_connections_total",
                "NBD connections that were closed at once, for want of room",
                "nbd",
            ),
        }
    }
}

pub fn exported_images(protocol: &'static str) -> Gauge {
    const NAME: &str = "lostwax_export_images";
    describe_gauge!(NAME, "Images that this server offers by NBD or AoE");
    gauge!(NAME, "protocol" => protocol)
}
