//! The guest's accesses to trapped pages.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lostwax_hal::{GuestPhys, Width};
use lostwax_mediators::storage::{Busy, Mediator, Place};
use lostwax_x86::decode::{self, Move};
use lostwax_x86::ipi::{ApicId, Ipi};
use lostwax_x86::paging::PAGE;
use lostwax_x86::state::GuestState;

use super::{Context, Setback, pci};
use crate::machine::apic::{Apic, Register};
use crate::machine::memory::{AddressSpace, Mmio, Ram, Trap};
use crate::platform::Platform;
use crate::runtime;
use crate::vcpu::Fault;

/// One access, inside one page of a device's registers.
struct Access {
    page: Mmio,
    offset: usize,
    what: Move,
}

impl Access {
    fn load(&self) -> u64 {
        match self.what.loads() {
            true => self.page.load(self.offset, self.what.width),
            false => 0,
        }
    }

    fn store(&self, value: u64) {
        self.page.store(self.offset, self.what.width, value);
    }

    fn pass_through(&self) -> u64 {
        let loaded = self.load();
        self.what.store.inspect(|&value| self.store(value));
        loaded
    }
}

impl Context {
    /// Carries out the instruction, and returns its length.
    pub(super) fn access_memory(
        &mut self,
        state: &mut GuestState,
        address: GuestPhys,
    ) -> Result<u8, Setback> {
        let decoded = decode::decode(state, &Ram).ok_or_else(|| unsupported(state, address))?;
        let trap = AddressSpace::trap_at(address).unwrap_or(Trap::Hidden);
        let offset = address.0 % PAGE;
        let what = match (trap, decoded.access) {
            (Trap::Hidden, what) => {
                what.inspect(|what| what.deliver(state, u64::MAX));
                return Ok(decoded.length);
            }
            (_, Some(what)) if offset + u64::from(what.width) <= PAGE => what,
            _ => return Err(unsupported(state, address)),
        };
        let page = address.0 - offset;
        let access = Access {
            // SAFETY: every other kind of trap is on a page of device registers.
            page: unsafe { Mmio::new(page..page + PAGE) },
            offset: offset as usize,
            what,
        };
        let loaded = match trap {
            Trap::Apic => self.access_apic(&access)?,
            Trap::DiskConfig => access_config(&access)?,
            _ => self.access_disk(&access, address)?,
        };
        what.deliver(state, loaded);
        Ok(decoded.length)
    }

    fn access_apic(&mut self, access: &Access) -> Result<u64, Setback> {
        // The registers are 16 bytes apart, and some APICs do not look at the rest of the address.
        let register = Register(access.offset & !0xF);
        // CPUs are known by their ids.
        if register == Register::ID {
            return Ok(access.load());
        }
        let (Register::COMMAND, Some(command)) = (register, access.what.store) else {
            let loaded = access.pass_through();
            self.wrote_apic(register);
            return Ok(loaded);
        };
        let loaded = access.load();
        let apic = Apic::Xapic(access.page.clone());
        let ipi = Ipi {
            command: command as u32,
            destination: ApicId::from_xapic(apic.read(Register::COMMAND_HIGH)),
        };
        self.send_ipi(&apic, ipi).map(|()| loaded)
    }

    fn access_disk(&mut self, access: &Access, address: GuestPhys) -> Result<u64, Setback> {
        // A small controller may share its page with another device.
        let registers = &Platform::get().controller.registers;
        if !registers.contains(&address.0) {
            return Ok(access.pass_through());
        }
        self.wants_idle_time = true;
        let offset = (address.0 - registers.start) as usize;
        match runtime::with(|runtime| mediate(&mut *runtime.mediator, offset, access.what)) {
            Some(result) => result.map_err(|Busy| Setback::Retry),
            None => Ok(access.pass_through()),
        }
    }
}

fn access_config(access: &Access) -> Result<u64, Setback> {
    let loaded = access.load();
    // No wider write is defined, and it could cover a register that we watch.
    if let (Some(value), ..=4) = (access.what.store, access.what.width) {
        pci::configure_disk(access.offset, access.what.width, value as u32, |value| {
            access.store(value.into());
        })?;
    }
    Ok(loaded)
}

fn mediate(mediator: &mut dyn Mediator, offset: usize, what: Move) -> Result<u64, Busy> {
    let width = match what.width {
        1 => Width::Byte,
        2 => Width::Word,
        _ => Width::Dword,
    };
    let mut loaded = 0;
    for at in (0..usize::from(what.width)).step_by(4) {
        let place = Place {
            window: 0,
            offset: (offset + at) / width.bytes() * width.bytes(),
            width,
        };
        if what.loads() {
            loaded |= u64::from(mediator.guest_read(place)?) << (8 * at);
        }
        if let Some(value) = what.store {
            mediator.guest_write(place, (value >> (8 * at)) as u32)?;
        }
    }
    Ok(loaded)
}

fn unsupported(state: &GuestState, GuestPhys(address): GuestPhys) -> Setback {
    static TOLD: AtomicBool = AtomicBool::new(false);
    if !TOLD.swap(true, Relaxed) {
        log::warn!(
            "the guest's instruction at {:#x} touches the device at {address:#x} in a way that \
             cannot be emulated, and gets a protection fault",
            state.rip
        );
    }
    Setback::Fault(Fault::GeneralProtection)
}
