//! Taking an NMI in the host, which otherwise holds them for the guest.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::apic;
use crate::Vendor;
use crate::vcpu::Vcpu;

/// By APIC id. A machine with a higher one is refused.
static TAKEN: [AtomicBool; 256] = [const { AtomicBool::new(false) }; 256];

fn taken() -> &'static AtomicBool {
    &TAKEN[usize::from(apic::id().0 as u8)]
}

/// For the host's handler.
pub fn note() {
    taken().store(true, SeqCst);
}

/// Takes the NMI that this CPU holds, and says whether there was one. Only an exit may call it.
pub fn take() -> bool {
    let taken = taken();
    taken.store(false, SeqCst);
    Vendor::admit_nmi();
    taken.load(SeqCst)
}
