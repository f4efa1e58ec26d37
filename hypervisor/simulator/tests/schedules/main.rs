//! The seeded simulator: the real engine and each real mediator, between a simulated driver and a
//! simulated controller whose write cache is volatile and keeps no order.
//!
//! A seed decides a deployment's whole life: the disk, the guest's commands, the faults and every
//! interleaving. The power is then cut at each write and each flush of that life in turn. A
//! *schedule* is one such cut, checked as it lies and again after its deployment has been resumed
//! and completed.
//!
//! `LOSTWAX_SEEDS=7` replays one seed, and `LOSTWAX_SEEDS=1000..2000` explores others.

mod cut;
mod guest;
mod life;
mod node;
mod seams;

use std::env;
use std::ops::Range;
use std::panic::catch_unwind;

use lostwax_hal::Span;
use lostwax_sim::rig::Rig;
use lostwax_simulator::{SMALL, SMALL_4KN, View, WrongData};
use lostwax_stream::StartError;

use seams::Sabotage;

/// Each of the three controllers runs these seeds, which must make at least this many schedules.
const SEEDS: u64 = 32;
const SCHEDULES: usize = 3400;

#[derive(Debug, thiserror::Error)]
enum Violation {
    #[error(transparent)]
    Data(#[from] WrongData),
    #[error("the deployment does not resume: {0}")]
    Start(#[from] StartError),
    #[error("{0:?} was written before the deployment had started")]
    Premature(Span),
    #[error("a half-filled disk has partition tables: {0}")]
    Bootable(WrongData),
    #[error("a command failed for no reason: {0}")]
    Failed(String),
    #[error("nothing more happens, with these commands in flight: {0}")]
    Stuck(String),
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("LOSTWAX_SEEDS").ok()?;
    let number = |text: &str| text.parse().expect("LOSTWAX_SEEDS to be N or FIRST..END");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

fn explore<R: Rig>(name: &str, views: &[&'static View]) {
    let run = |seed| {
        let cause = match catch_unwind(|| life::explore::<R>(seed, views, None)) {
            Ok(Ok(schedules)) => return schedules,
            Ok(Err((place, violation))) => format!("{place}: {violation}"),
            Err(_) => "the panic above".into(),
        };
        panic!(
            "seed {seed}, {cause}\nreplay it with: LOSTWAX_SEEDS={seed} scripts/cargo test \
             -p lostwax-simulator {name}::every"
        );
    };
    let seeds = chosen_seeds().unwrap_or(0..SEEDS);
    let schedules: usize = seeds.clone().map(run).sum();
    println!("{name}: {schedules} schedules from seeds {seeds:?}");
    assert!(schedules >= SCHEDULES || chosen_seeds().is_some());
}

fn assert_caught<R: Rig>(views: &[&'static View], sabotage: Sabotage) {
    let run = |seed| life::explore::<R>(seed, views, Some(sabotage)).err();
    let found = (0..SEEDS).find_map(run);
    assert!(
        matches!(found, Some((_, Violation::Data(_)))),
        "{sabotage:?} led to {found:?}"
    );
}

macro_rules! controller {
    ($name:ident, $rig:ty, $($view:ident),+) => {
        mod $name {
            use super::*;

            #[test]
            fn every_power_cut_keeps_the_promises() {
                explore::<$rig>(stringify!($name), &[$(&$view),+]);
            }

            #[test]
            fn broken_flush_ordering_is_caught() {
                for sabotage in Sabotage::ALL {
                    assert_caught::<$rig>(&[$(&$view),+], sabotage);
                }
            }
        }
    };
}

controller!(ahci, lostwax_sim::ahci::AhciRig, SMALL, SMALL_4KN);
controller!(ide, lostwax_sim::ide::IdeRig, SMALL, SMALL_4KN);
controller!(nvme, lostwax_sim::nvme::NvmeRig, SMALL, SMALL_4KN);
