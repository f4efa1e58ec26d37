//! Taking in an instance, on a machine that the firmware has let go of.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use lostwax_hal::{Clock, GuestMemory, GuestPhys, Landing, NotGuestMemory, PAGE_BYTES, Part};
use lostwax_mediators::state::Devices;
use lostwax_migrate::{Destination, Fence, Instance, Receiver};
use lostwax_stream::Vigil;
use lostwax_wire::{DiskIdentity, MacAddress, Role, Status, TransferId};
use lostwax_x86::ipi::ApicId;
use lostwax_x86::state::GuestState;

use super::{Arrival, End, Transfer, cpus, home, open, restart};
use crate::machine::board::GuestBoard;
use crate::machine::clock::Tsc;
use crate::machine::host;
use crate::machine::memory::Ram;
use crate::machine::msr::Msr;
use crate::platform::Platform;
use crate::residence::{self, Belongings, ticks};
use crate::smp::{ANY_GUEST, Cpu, halt};
use crate::{exit, firmware, nic};

pub struct Reception {
    pub transfer: TransferId,
    pub role: Role,
    pub receiver: Receiver,
    pub instance: Instance,
    pub binding: (MacAddress, DiskIdentity),
    /// The memory of a firmware that goes on serving, which the source's must not replace.
    pub kept: Vec<Range<u64>>,
    pub devices: Devices<GuestBoard>,
    pub belongings: Belongings,
    pub status: Status,
}

/// A destination's role.
pub struct Lodger<'a> {
    role: Role,
    /// `None` until the boot services have ended.
    room: Option<(&'a [Range<u64>], &'a Devices<GuestBoard>)>,
    /// Those that the parts have a guest for.
    cpus: Vec<ApicId>,
}

impl Lodger<'_> {
    /// One that can only talk.
    pub fn in_the_hall(role: Role) -> Self {
        let (room, cpus) = (None, Vec::new());
        Self { role, room, cpus }
    }
}

impl Reception {
    /// Needs this CPU on its own stack and the host's tables. Returns only if no instance comes.
    pub fn run(mut self, cpu: &'static Cpu) {
        let platform = Platform::get();
        // They wait in memory that is about to be overwritten.
        platform.cpus.restart_others(&[]);
        self.devices.prepare();
        let mut end = End {
            service: &mut self.belongings.service,
            disk: &mut *self.belongings.disk,
            role: Lodger {
                room: Some((&self.kept, &self.devices)),
                ..Lodger::in_the_hall(self.role)
            },
        };
        let landed = match self
            .receiver
            .receive(&mut end, &self.instance, self.binding)
        {
            Ok(landed) => landed,
            Err(failure) => {
                log::error!("the instance does not come: {failure}");
                self.receiver.give_up(&mut end, &failure);
                host::halt()
            }
        };
        let since = Tsc.now();
        nic::keep_fence(end.service);
        let is_live = self.role == Role::Arrive;
        cpus::restore_clock(&landed.parts, landed.elapsed).expect("it was checked");
        if let Err(error) = Fence::of(end.disk.info()).set(end.disk, false) {
            restart(&error.to_string());
        }
        // The source's gate may have taken the place of ours.
        firmware::with(|services| services.aim());
        let arrival = Arrival {
            parts: landed.parts,
            landing: if is_live {
                Landing::Elsewhere
            } else {
                Landing::Later
            },
            cpus: end.role.cpus,
            devices: self.devices,
            progress: landed.progress,
            since,
        };
        halt::call(cpu.id);
        platform.cpus.restart_others(&arrival.cpus);
        ticks::os_arrived();
        let (decoding, transfer) = (
            platform.controller.decoding(),
            Transfer::land(self.transfer, arrival),
        );
        residence::begin(
            Vigil::new(self.status),
            self.belongings,
            decoding,
            Some(transfer),
        );
        drop((self.receiver, self.instance));
        // SAFETY: as the caller promises.
        unsafe { exit::run(cpu, GuestState::after_startup(ANY_GUEST, 0, Msr::PAT.get())) }
    }
}

impl Destination for End<'_, Lodger<'_>> {
    fn listen_again(&mut self) -> bool {
        let is_called = self.role.role == Role::Arrive;
        if is_called {
            open(self.service, Role::Arrive);
        }
        is_called
    }

    fn has_caller(&mut self) -> bool {
        self.service.transport().is_connected()
    }

    fn write(&mut self, address: GuestPhys, from: &[u8]) -> Result<(), NotGuestMemory> {
        let (kept, _) = self.role.room.ok_or(NotGuestMemory)?;
        let pages = (address.0..)
            .step_by(PAGE_BYTES)
            .zip(from.chunks(PAGE_BYTES));
        let mut pages = pages.filter(|(page, _)| !kept.iter().any(|it| it.contains(page)));
        pages.try_for_each(|(page, bytes)| Ram.write(GuestPhys(page), bytes))
    }

    fn check(&mut self, parts: &[Part]) -> Result<(), String> {
        let (_, devices) = self.role.room.expect("the parts come after the memory");
        let checked = cpus::find(parts, &self.disk.part().0)
            .and_then(|part| self.disk.check(part))
            .and_then(|()| devices.check(parts))
            .and_then(|()| cpus::check(parts, &home().machine.apic_ids));
        self.role.cpus = checked.map_err(|error| error.to_string())?;
        Ok(())
    }
}
