//! Arithmetic for the reports.

use std::time::Duration;

use serde_json::{Value, json};

/// By nearest rank, in milliseconds. Null if there is no sample.
pub fn percentiles(mut samples: Vec<Duration>) -> Value {
    if samples.is_empty() {
        return Value::Null;
    }
    samples.sort_unstable();
    let at = |per_mille: usize| {
        let rank = (samples.len() * per_mille).div_ceil(1000);
        samples[rank - 1].as_micros() as f64 / 1e3
    };
    json!({"p50": at(500), "p90": at(900), "p99": at(990), "p999": at(999), "max": at(1000)})
}

/// Jain's index: 1 if all shares are equal, and 1/n if one of n has everything.
pub fn fairness(shares: &[u64]) -> f64 {
    let sum: f64 = shares.iter().map(|&share| share as f64).sum();
    let squares: f64 = shares.iter().map(|&share| (share as f64).powi(2)).sum();
    sum * sum / (shares.len() as f64 * squares)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_samples_of_the_right_rank() {
        let shown = percentiles((1..=200).rev().map(Duration::from_millis).collect());
        let expected = json!({"p50": 100., "p90": 180., "p99": 198., "p999": 200., "max": 200.});
        assert_eq!(shown, expected);
        assert!(percentiles(Vec::new()).is_null());
    }

    #[test]
    fn fairness_runs_from_one_over_n_to_one() {
        assert_eq!(fairness(&[5, 5, 5, 5]), 1.0);
        assert_eq!(fairness(&[9, 0, 0, 0]), 0.25);
    }
}
