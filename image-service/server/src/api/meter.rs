//! Counts the calls of one operation.

use std::time::Duration;

use axum::http::StatusCode;
use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram};

const REQUESTS: &str = "lostwax_http_requests_total";
const SECONDS: &str = "lostwax_http_request_seconds";

/// Statuses are grouped so that every series can exist from the start: an alert does not see the
/// first step of one that comes later.
pub struct Meter {
    ok: Counter,
    denied: Counter,
    refused: Counter,
    failed: Counter,
    seconds: Histogram,
}

impl Meter {
    pub fn new(operation: &str) -> Self {
        describe_counter!(
            REQUESTS,
            "Calls of the API, by outcome: ok, denied (401, 403), refused (other 4xx), failed (5xx)"
        );
        describe_histogram!(SECONDS, "The time from a call's head to its answer's head");
        let count = |outcome: &'static str| counter!(REQUESTS, "operation" => operation.to_owned(), "outcome" => outcome);
        Self {
            ok: count("ok"),
            denied: count("denied"),
            refused: count("refused"),
            failed: count("failed"),
            seconds: histogram!(SECONDS, "operation" => operation.to_owned()),
        }
    }

    pub fn record(&self, status: StatusCode, took: Duration) {
        let outcome = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => &self.denied,
            _ if status.is_client_error() => &self.refused,
            _ if status.is_server_error() => &self.failed,
            _ => &self.ok,
        };
        outcome.increment(1);
        self.seconds.record(took);
    }
}
