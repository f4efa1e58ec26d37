//! Memory that all connections share.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

pub struct Budget {
    total: usize,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    free: usize,
    /// Those who wait are served in order, or small leases would starve a large one.
    next_ticket: u64,
    now_serving: u64,
}

/// It goes back when it is dropped.
pub struct Lease {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Self> {
        let state = Mutex::new(State {
            free: total,
            next_ticket: 0,
            now_serving: 0,
        });
        let changed = Condvar::new();
        Arc::new(Self {
            total,
            state,
            changed,
        })
    }

    pub fn try_lease(self: &Arc<Self>, bytes: usize) -> Option<Lease> {
        let mut state = self.state.lock();
        let is_free = state.now_serving == state.next_ticket && bytes <= state.free;
        is_free.then(|| self.take(&mut state, bytes))
    }

    /// Waits for so many bytes, or for the whole budget if that is less. The caller must hold no
    /// other lease of it.
    pub fn lease(self: &Arc<Self>, bytes: usize) -> Lease {
        let bytes = bytes.min(self.total);
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        self.changed
            .wait_while(&mut state, |it| it.now_serving != ticket || it.free < bytes);
        state.now_serving += 1;
        self.changed.notify_all();
        self.take(&mut state, bytes)
    }

    fn take(self: &Arc<Self>, state: &mut State, bytes: usize) -> Lease {
        state.free -= bytes;
        let budget = self.clone();
        Lease { budget, bytes }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.state.lock().free += self.bytes;
        self.budget.changed.notify_all();
    }
}
