//! The guest's accesses to the disk controller.

use lostwax_hal::Width;
use lostwax_mediators::storage::{Busy, Mediator, Place};
use lostwax_x86::emulate::{Device, Later};
use lostwax_x86::pci::Space;

use super::Context;
use super::count::Reason;
use crate::controller::Decoding;
use crate::platform::Platform;
use crate::residence::errand;
use crate::runtime;
use crate::smp::Cpu;

/// The controller's registers, and whatever shares a page with them.
struct Mediated<'a> {
    mediator: &'a mut dyn Mediator,
    decoding: Decoding,
    space: Space,
    direct: &'a mut dyn Device,
    rang: bool,
}

/// Yields `None` while the guest has the controller to itself.
pub(super) fn mediate<T>(
    cpu: &Cpu,
    mut access: impl FnMut(&mut dyn Mediator, &mut Decoding) -> T,
) -> Option<T> {
    runtime::with(|it| access(&mut *it.mediator, &mut it.decoding))
        .or_else(|| errand::mediate(cpu, access))
}

impl Context {
    /// Runs `access` against the mediator, or against `direct` where that has no say.
    pub(super) fn access_disk<T>(
        &mut self,
        space: Space,
        direct: &mut dyn Device,
        mut access: impl FnMut(&mut dyn Device) -> T,
    ) -> T {
        self.wants_idle_time = true;
        self.reason = Reason::DiskRegister;
        let mediated = mediate(self.cpu, |mediator, decoding| {
            let mut device = Mediated {
                mediator,
                decoding: *decoding,
                space,
                direct,
                rang: false,
            };
            let result = access(&mut device);
            if device.rang {
                self.reason = Reason::Doorbell;
            }
            result
        });
        mediated.unwrap_or_else(|| access(direct))
    }
}

impl Mediated<'_> {
    /// Splits an access into aligned parts of at most 32 bits. Each comes with its distance from
    /// the start, and with its place if that is in a window.
    fn parts(
        &self,
        at: u64,
        bytes: u8,
    ) -> impl Iterator<Item = (u64, Width, Option<Place>)> + use<> {
        let (decoding, space) = (self.decoding, self.space);
        let locate = move |at| Platform::get().controller.locate(decoding, space, at);
        // A window of ports may be as small as one, and lie in the middle of an access.
        let window = |at| locate(at).map(|(window, _)| window);
        let whole = space == Space::Memory
            || (at..at + u64::from(bytes)).all(|byte| window(byte) == window(at));
        let fits =
            |width: &Width| whole && (at | u64::from(bytes)).is_multiple_of(width.bytes() as u64);
        let width = [Width::Dword, Width::Word]
            .into_iter()
            .find(fits)
            .unwrap_or(Width::Byte);
        (0..bytes.into())
            .step_by(width.bytes())
            .map(move |distance| {
                let found = locate(at + distance);
                let place = found.map(|(window, offset)| Place {
                    window,
                    offset,
                    width,
                });
                (distance, width, place)
            })
    }
}

impl Device for Mediated<'_> {
    fn load(&mut self, at: u64, bytes: u8) -> Result<u64, Later> {
        self.parts(at, bytes)
            .try_fold(0, |value, (distance, width, place)| {
                let part = match place {
                    Some(place) => self.mediator.guest_read(place).map_err(|Busy| Later)?,
                    None => self.direct.load(at + distance, width as u8)? as u32,
                };
                Ok(value | u64::from(part & width.mask()) << (8 * distance))
            })
    }

    fn store(&mut self, at: u64, bytes: u8, value: u64) -> Result<(), Later> {
        self.parts(at, bytes)
            .try_for_each(|(distance, width, place)| {
                let part = (value >> (8 * distance)) as u32 & width.mask();
                let Some(place) = place else {
                    return self.direct.store(at + distance, width as u8, part.into());
                };
                self.rang |= self.mediator.is_doorbell(place);
                self.mediator.guest_write(place, part).map_err(|Busy| Later)
            })
    }
}
