//! The threads that keep a replica in step with the store. They sleep while no node is active.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use metrics::{Counter, counter, describe_counter};
use parking_lot::{Condvar, Mutex};

use super::{Fleet, StoreError};

pub const ROUND: Duration = Duration::from_secs(1);

const ERRORS: &str = "lostwax_fleet_store_errors_total";
const TASKS: [&str; 7] = ["follow", "post", "save", "lookup", "index", "node", "wake"];

/// A trouble is logged once in this time, and only so many are.
const REPETITION: Duration = Duration::from_secs(60);
const MAX_TROUBLES: usize = 32;

/// Tells whether another round is needed.
type Round = fn(&Fleet) -> Result<bool, StoreError>;

/// Each has a thread, so that slow writes neither end a lease nor hide a node from a rescue.
const ROUNDS: [(&str, Round); 3] = [
    ("follow", Fleet::follow_round),
    ("post", Fleet::post_round),
    ("save", Fleet::save_round),
];

pub fn start(fleet: &Arc<Fleet>) {
    for (task, round) in ROUNDS {
        let fleet = fleet.clone();
        let thread = thread::Builder::new().name(task.into());
        let spawned = thread.spawn(move || repeat(&fleet, task, round));
        spawned.expect("a process that is starting can have a few threads");
    }
}

fn repeat(fleet: &Fleet, task: &'static str, round: Round) -> ! {
    let (bell, mut answered) = (&fleet.replica.bell, 0);
    loop {
        answered = bell.wait_past(answered);
        let mut is_busy = true;
        while is_busy {
            let began = Instant::now();
            is_busy = round(fleet).unwrap_or_else(|error| {
                fleet.replica.troubles.report(task, &error);
                true
            });
            thread::sleep(ROUND.saturating_sub(began.elapsed()));
        }
    }
}

/// Wakes threads that have had nothing to do.
#[derive(Default)]
pub struct Bell {
    rings: Mutex<u64>,
    rung: Condvar,
}

impl Bell {
    pub fn ring(&self) {
        *self.rings.lock() += 1;
        self.rung.notify_all();
    }

    pub fn wait_past(&self, answered: u64) -> u64 {
        let mut rings = self.rings.lock();
        self.rung.wait_while(&mut rings, |rings| *rings == answered);
        *rings
    }
}

/// Failures of the store that no caller is told of.
pub struct Troubles {
    counters: HashMap<&'static str, Counter>,
    logged: Mutex<HashMap<String, Instant>>,
}

impl Troubles {
    pub fn new() -> Self {
        describe_counter!(ERRORS, "Failures of the store in work on deployments");
        let counters = TASKS.map(|task| (task, counter!(ERRORS, "task" => task)));
        Self {
            counters: counters.into(),
            logged: Mutex::default(),
        }
    }

    pub fn count(&self, task: &'static str) {
        self.counters[task].increment(1);
    }

    pub fn report(&self, task: &'static str, error: &StoreError) {
        self.count(task);
        let (text, mut logged) = (error.to_string(), self.logged.lock());
        logged.retain(|_, at| at.elapsed() < REPETITION);
        if logged.len() < MAX_TROUBLES && !logged.contains_key(&text) {
            tracing::error!(task, "{text}");
            logged.insert(text, Instant::now());
        }
    }
}
