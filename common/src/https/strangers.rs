//! Connections that have shown no token. Anyone can open them, so their number is bounded: the
//! oldest makes way for the newest, and they never take the files that the rest of the program needs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Resource, getrlimit};
use tokio::task::JoinHandle;

const MAX_STRANGERS: u64 = 2048;

/// Whether a connection has shown a token. Each of its requests carries this.
#[derive(Clone, Default)]
pub struct Trust(Arc<AtomicBool>);

impl Trust {
    pub fn grant(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_granted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub struct Strangers {
    /// Oldest first.
    tasks: VecDeque<(Trust, JoinHandle<()>)>,
    limit: usize,
}

impl Strangers {
    pub fn new() -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            tasks: VecDeque::new(),
            limit: (files / 4).min(MAX_STRANGERS) as usize,
        }
    }

    pub async fn add(&mut self, trust: Trust, task: JoinHandle<()>) {
        self.tasks
            .retain(|(trust, task)| !trust.is_granted() && !task.is_finished());
        if self.tasks.len() >= self.limit
            && let Some((_, oldest)) = self.tasks.pop_front()
        {
            oldest.abort();
            // Its socket is closed only once it has ended.
            let _cancelled = oldest.await;
        }
        self.tasks.push_back((trust, task));
    }
}
