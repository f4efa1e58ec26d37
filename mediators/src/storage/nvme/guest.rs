//! The registers as the guest sees them.

use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use lostwax_hal::{Clock, Gate, GuestMemory, Registers, Window};

use super::Nvme;
use super::dispatch::STALL;
use super::life::{Owner, Phase};
use super::regs::{self, ADMIN, Abilities, Config, Doorbell, Limits, Status};
use crate::storage::{Busy, Mediator, Place};

/// A guest that has left a stopped controller alone for this long is not about to start it.
const SETTLE: Duration = Duration::from_secs(2);

/// How long we issue nothing, so that a guest that was told to wait finds us out of its way.
const RIGHT_OF_WAY: Duration = Duration::from_millis(10);

// Offsets alone, since only they can be matched on.
const LIMITS: usize = regs::LIMITS.offset;
const ABILITIES: usize = regs::ABILITIES.offset;
const CONFIG: usize = regs::CONFIG.offset;
const STATUS: usize = regs::STATUS.offset;

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Mediator for Nvme<R, M, C> {
    fn windows(&self) -> Vec<Window> {
        self.vector.windows()
    }

    fn is_doorbell(&self, place: Place) -> bool {
        self.doorbell(place).is_some()
    }

    fn guest_read(&mut self, place: Place) -> Result<u32, Busy> {
        self.catch_up();
        match self.value(place) {
            // Drivers sleep between two looks, which would make the laps slow.
            Some(_) if place.offset == STATUS && self.has_just_started() => Err(Busy),
            Some(value) => Ok(value >> (8 * (place.offset % 4)) & place.width.mask()),
            None => Ok(self.real(place)?.load(place.offset, place.width)),
        }
    }

    fn guest_write(&mut self, place: Place, value: u32) -> Result<(), Busy> {
        if let Some(doorbell) = self.doorbell(place) {
            return match place.offset % 4 {
                0 => self.ring(doorbell, value & place.width.mask() & 0xFFFF),
                _ => Ok(()),
            };
        }
        self.catch_up();
        self.settled_at = self.clock.now() + SETTLE;
        let Some(old) = self.value(place) else {
            self.real(place)?.store(place.offset, place.width, value);
            return Ok(());
        };
        let (offset, shift) = (place.offset / 4 * 4, 8 * (place.offset % 4));
        let lanes = place.width.mask() << shift;
        let value = value << shift & lanes | old & !lanes;
        if offset == CONFIG {
            self.configure(Config::from_bits_retain(value));
        } else if regs::ADMIN_QUEUES.contains(&offset) {
            self.wishes.admin_queues[(offset - regs::ADMIN_QUEUES.start) / 4] = value;
            self.applied.take_if(|_| self.admin.is_none());
        } else if offset == STATUS {
            self.controller.block.write(regs::STATUS, value & lanes);
        }
        self.advance();
        Ok(())
    }

    fn guest_configures(&mut self, usable: bool) -> Result<(), Busy> {
        let now = self.clock.now();
        (self.settled_at, self.resume_at) = (now + SETTLE, now + RIGHT_OF_WAY);
        self.poll_devices();
        let ours = match self.phase {
            Phase::Off => false,
            // A function-level reset may be the only cure for a controller that does not stop.
            Phase::Stopping(_) if now > self.progress_at + self.controller.ready_timeout => false,
            _ => self.owner == Owner::Us,
        };
        // The write may be a reset, or change how the controller interrupts.
        if self.usable && (ours || self.vector.is_masked() || !self.worker.pair.is_idle()) {
            return Err(Busy);
        }
        (self.usable, self.reconfigured) = (usable, true);
        Ok(())
    }

    fn release(&mut self, gate: &mut dyn Gate) {
        self.poll_devices();
        self.release_held(gate);
    }

    fn withdraw(&mut self) {
        self.unequip();
        self.poll_devices();
    }

    fn is_transparent(&self) -> bool {
        let as_wished = self.applied == Some(self.granted());
        let controller = match self.phase {
            Phase::Off => !self.usable || as_wished,
            Phase::Starting => self.owner == Owner::Guest,
            Phase::Running => !self.equipped && (!self.usable || as_wished),
            Phase::Stopping(_) => !self.usable,
            Phase::Equipping(..) | Phase::Unequipping(..) => false,
        };
        controller
            && !self.worker.has_job()
            && self.io.is_empty()
            && !self.admin.as_ref().is_some_and(|admin| admin.is_held())
            && !self.shutdown.concerns_gate()
            && !self.cache_off.concerns_gate()
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    pub(super) fn poll_devices(&mut self) {
        if self.usable {
            if mem::take(&mut self.reconfigured) {
                self.notice_reset();
            }
            if let Some(traffic) = &mut self.traffic {
                traffic.follow(&self.guest, &self.io, self.clock.now());
            }
            self.advance();
        }
    }

    /// The registers answer the guest, so they answer us, even if the controller can do no DMA.
    fn catch_up(&mut self) {
        self.notice_reset();
        self.advance();
        self.dispatch_admin();
    }

    fn doorbell(&self, place: Place) -> Option<Doorbell> {
        let last_queue = self.worker.pair.queue;
        let doorbell = self.controller.doorbell_at(place.offset, last_queue);
        doorbell.filter(|_| place.window == 0)
    }

    /// For an access that is passed through. It could be to the interrupt mask that we have set.
    fn real(&self, place: Place) -> Result<&R, Busy> {
        let table = self.vector.table().filter(|_| place.window != 0);
        match self.vector.is_masked() {
            true => Err(Busy),
            false => Ok(table.unwrap_or(&self.controller.block.registers)),
        }
    }

    /// The register that holds `place`, unless it is passed through.
    fn value(&self, place: Place) -> Option<u32> {
        let (block, offset) = (&self.controller.block, place.offset / 4 * 4);
        Some(match offset {
            _ if place.window != 0 => return None,
            LIMITS => (block.get(regs::LIMITS) | Limits::CONTIGUOUS_QUEUES_ONLY).bits(),
            ABILITIES => (block.get(regs::ABILITIES) - Abilities::HIDDEN).bits(),
            CONFIG => self.wishes.config.bits(),
            STATUS => self.status().bits(),
            _ if regs::ADMIN_QUEUES.contains(&offset) => {
                self.wishes.admin_queues[(offset - regs::ADMIN_QUEUES.start) / 4]
            }
            _ if regs::HIDDEN.iter().any(|hidden| hidden.contains(&offset)) => 0,
            _ => return None,
        })
    }

    fn status(&self) -> Status {
        let real = || self.controller.block.get(regs::STATUS);
        let mut status = match (&self.phase, self.owner) {
            (Phase::Off, _) => real(),
            (_, Owner::Us) => Status::empty(),
            (Phase::Starting, _) if !self.usable => real(),
            (Phase::Starting | Phase::Equipping(..), _) => real() - Status::READY,
            _ => real(),
        };
        if self.wishes.failed || self.shutdown.has_failed {
            status |= Status::FATAL;
        }
        let begun = |config: Config| config.intersects(Config::SHUTDOWN);
        if self.shutdown.is_raised() && !self.applied.is_some_and(begun) {
            status = (status - Status::SHUTDOWN) | Status::SHUTTING_DOWN;
        }
        status
    }

    fn has_just_started(&self) -> bool {
        matches!(self.phase, Phase::Equipping(_, Some(_)))
            && self.clock.now() < self.admin_used_at + STALL
    }

    fn configure(&mut self, config: Config) {
        self.wishes.config = config;
        if !config.contains(Config::ENABLE) {
            self.wishes.failed = false;
            if self.admin.is_some() {
                self.stop(None);
            }
        }
        if !config.intersects(Config::SHUTDOWN) {
            self.shutdown.lower();
        } else if !self.shutdown.is_raised() {
            self.shutdown.raise();
            self.io.recall();
        }
    }

    fn ring(&mut self, doorbell: Doorbell, index: u32) -> Result<(), Busy> {
        match doorbell {
            Doorbell::Submitted(ADMIN) | Doorbell::Acknowledged(ADMIN) => {
                return self.ring_admin(doorbell, index);
            }
            Doorbell::Submitted(queue) => {
                // The guest may use a new queue before it acknowledges its creation.
                if !self.io.exists(queue) {
                    self.dispatch_admin();
                }
                self.io.submit(queue, index);
            }
            Doorbell::Acknowledged(queue) => {
                if self.admin.is_some() && queue < self.worker.pair.queue {
                    self.controller.ring(doorbell, index);
                }
                if let Some(traffic) = &mut self.traffic {
                    traffic.acknowledge(queue, index);
                }
            }
        }
        Ok(())
    }

    fn ring_admin(&mut self, doorbell: Doorbell, index: u32) -> Result<(), Busy> {
        self.catch_up();
        let (Phase::Starting | Phase::Running, Some(admin)) = (&self.phase, &mut self.admin) else {
            return self.admin.as_ref().map_or(Ok(()), |_| Err(Busy));
        };
        if !self.vector.is_masked() {
            self.admin_used_at = self.clock.now();
        }
        if let Doorbell::Submitted(_) = doorbell {
            admin.submissions.submit(index);
            self.dispatch_admin();
            // A driver that polls must not look before the completion has been changed.
            return match self.vector.is_masked() {
                true => Err(Busy),
                false => Ok(()),
            };
        }
        if matches!(self.phase, Phase::Running) {
            admin.acknowledged = index;
            self.controller.ring(doorbell, index);
        }
        Ok(())
    }
}
