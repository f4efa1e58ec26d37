//! The IOMMUs, which are ours, and the buffers that they let our devices reach.

use alloc::vec::Vec;
use core::ops::Range;

use lostwax_hal::{DmaWarden, Pool};
use lostwax_x86::iommu::{Plan, Remapper};
use spin::mutex::SpinMutex;

use crate::machine::clock::Tsc;
use crate::machine::host;
use crate::machine::memory::Mmio;

const SILENT: &str = "the IOMMU does not answer";

pub static WARDEN: DmaWarden = DmaWarden {
    grant: |pool, pages| change(pool, pages, true),
    revoke: |pool, pages| change(pool, pages, false),
};

/// Its lock comes after every other but the heap's.
static STATE: SpinMutex<State> = SpinMutex::new(State::Waiting(Vec::new()));

enum State {
    /// With the buffers that are in use.
    Waiting(Vec<(Pool, Range<u64>)>),
    On(Remapper<Mmio, Tsc>),
}

fn change(pool: Pool, pages: Range<u64>, is_granted: bool) {
    let outcome = match &mut *STATE.lock() {
        State::Waiting(buffers) if is_granted => return buffers.push((pool, pages)),
        State::Waiting(buffers) => return buffers.retain(|(_, other)| *other != pages),
        State::On(remapper) => remapper.allow(pool, &pages, is_granted),
    };
    // The pages must not be put to another use while a device may still reach them.
    outcome.expect(SILENT);
}

/// Comes before any guest runs. Our devices may be at work.
pub fn start(plan: &Plan, units: impl IntoIterator<Item = Mmio>) {
    let mut remapper = Remapper::new(plan, host::write_back_caches);
    let mut state = STATE.lock();
    if let State::Waiting(buffers) = &*state {
        for (pool, pages) in buffers {
            remapper.allow(*pool, pages, true).expect("it has no unit");
        }
    }
    let outcome = (units.into_iter()).try_for_each(|unit| remapper.start(plan, unit, Tsc));
    *state = State::On(remapper);
    drop(state);
    outcome.expect(SILENT);
}

/// For a hypervisor that leaves: the guest will be free to overwrite the tables.
pub fn stop() {
    let outcome = match &mut *STATE.lock() {
        State::Waiting(_) => Ok(()),
        State::On(remapper) => remapper.stop(),
    };
    outcome.expect(SILENT);
}
