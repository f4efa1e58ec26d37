//! NMIs and machine checks that have reached the host, and may be the guest's.

use core::sync::atomic::{AtomicU8, Ordering::SeqCst};

use super::apic;
use crate::vcpu::Vcpu;
use crate::vendor::Vendor;

/// By APIC id. A machine with a higher one is refused.
static HELD: [Held; 256] = [const { Held(AtomicU8::new(0)) }; 256];

/// One CPU's, which only it and its handlers touch.
#[repr(transparent)]
pub struct Held(AtomicU8);

impl Held {
    /// A count, so that one of ours and one of the guest's do not merge.
    pub const NMIS: u8 = 0b11;
    pub const MACHINE_CHECK: u8 = 1 << 7;
    pub const ALL: u8 = Self::NMIS | Self::MACHINE_CHECK;

    pub fn current() -> &'static Self {
        &HELD[usize::from(apic::id().0 as u8)]
    }

    /// What came for a guest is not for the one after its INIT.
    pub fn clear(&self) {
        self.0.store(0, SeqCst);
    }

    pub fn has(&self, any: u8) -> bool {
        self.0.load(SeqCst) & any != 0
    }

    pub fn add_nmi(&self) {
        let add = |held| (held & Self::NMIS != Self::NMIS).then_some(held + 1);
        let _ = self.0.fetch_update(SeqCst, SeqCst, add);
    }

    pub fn take_nmi(&self) -> bool {
        let take = |held| (held & Self::NMIS != 0).then(|| held - 1);
        self.0.fetch_update(SeqCst, SeqCst, take).is_ok()
    }

    pub fn add_machine_check(&self) {
        self.0.fetch_or(Self::MACHINE_CHECK, SeqCst);
    }

    pub fn take_machine_check(&self) -> bool {
        self.0.fetch_and(!Self::MACHINE_CHECK, SeqCst) & Self::MACHINE_CHECK != 0
    }
}

/// Takes an NMI that this CPU holds, and says whether there was one. Only an exit may call it.
pub fn take_nmi() -> bool {
    Vendor::admit_nmi();
    Held::current().take_nmi()
}
