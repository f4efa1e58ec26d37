//! An INIT and its start-up IPI, on a CPU that stays under the hypervisor through both.

use core::arch::x86_64::__cpuid;
use core::sync::atomic::Ordering::SeqCst;

use lostwax_mediators::state::apic as local_apic;
use lostwax_x86::snapshot::HiddenState;
use lostwax_x86::state::GuestState;

use super::Context;
use crate::leave;
use crate::machine::apic::{self, Apic};
use crate::machine::held::Held;
use crate::machine::host;
use crate::platform::Platform;
use crate::vcpu::{Exit, Vcpu, Watch};
use crate::vendor::Vendor;

impl Context {
    /// Returns with a new guest, if there is to be one.
    pub(super) fn restart(&mut self, vcpu: &mut impl Vcpu) {
        // It is a soft reset, and the firmware would run again in memory that it knows nothing of.
        if apic::is_boot_cpu() {
            host::reset();
        }
        let (cpu, apic) = (self.cpu, Apic::current());
        // The exit has taken the place of all that an INIT does.
        local_apic::reset(&apic, matches!(apic, Apic::X2apic));
        let vector = Platform::get().cpus.lie_dormant(cpu, || {
            loop {
                if let Exit::Startup { vector } = vcpu.run(Watch::default()) {
                    break vector;
                }
            }
        });
        let Some(vector) = vector else {
            cpu.wipe_stack();
            leave::stop()
        };
        Held::current().clear();
        // A CPU that waits for its start-up takes no NMI.
        if cpu.kicked.load(SeqCst) {
            Vendor::raise_nmi();
        }
        let state = GuestState::after_startup(vector, __cpuid(1).eax, vcpu.state().pat);
        vcpu.replace(state, &HiddenState::after_startup());
        *self = Self::new(cpu);
    }
}
