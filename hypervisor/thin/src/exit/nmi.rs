//! NMIs, which only a resident hypervisor intercepts: its own must not reach the guest.
//!
//! One of the guest's is left held. It is delivered as on the bare machine, and blocks further ones
//! until the guest's handler returns.

use core::sync::atomic::Ordering::SeqCst;

use super::Context;
use crate::machine::held::{self, Held};
use crate::residence::{self, errand};
use crate::vcpu::{NmiWatch, Vcpu};
use crate::vendor::Vendor;

impl Context {
    pub(super) fn sort_nmi(&mut self) {
        // If it has woken an offline CPU, we may need to see that park again.
        self.wants_idle_time = true;
        if self.cpu.kicked.swap(false, SeqCst) {
            held::take_nmi();
            // The alarm's may have merged with it. It is off during an errand.
            if !errand::is_under_way() && !residence::claim_nmi(self.cpu) {
                residence::resume(self.cpu);
            }
        } else if !residence::claim_nmi(self.cpu) {
            self.nmi_watch = NmiWatch::Return;
        }
    }

    pub(super) fn end_nmi(&mut self) {
        self.nmi_watch = NmiWatch::Arrival;
        // A kick that has merged with the guest's NMI would stay owed, and swallow the next one. If
        // it is still waiting, this one merges with it.
        if self.cpu.kicked.load(SeqCst) && !Held::current().has(Held::NMIS) {
            Vendor::raise_nmi();
        }
        residence::resume(self.cpu);
    }
}
