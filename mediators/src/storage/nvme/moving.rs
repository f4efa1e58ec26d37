//! Moving the controller: [`watch`](super::watch) follows it while we sleep,
//! [`waking`](super::waking) takes it up again, and [`rebuild`](super::rebuild) makes another like it.

use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::{Clock, DmaLog, GuestMemory, Part, Registers};

use super::life::Phase;
use super::pump::ASTRAY;
use super::state::{State, VERSION};
use super::{Nvme, fills};
use crate::state::{StateError, encode};
use crate::storage::movable::unmovable;
use crate::storage::{Movable, Watched};

pub const DEVICE: &str = "the NVMe controller";
const UNFOLLOWED_BUFFERS: &str = "its driver uses scatter-gather lists, or commands of its own";

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Movable for Nvme<R, M, C> {
    fn watched(&self) -> Vec<Watched> {
        self.watched_pages()
    }

    fn watch_write(&mut self, at: Watched, offset: usize, bytes: u8, value: u64) -> u64 {
        let mut value = value.to_le_bytes();
        match (at, value.get_mut(..bytes.into())) {
            (_, None) => self.forget_queues(),
            (Watched::Registers, Some(bytes)) => self.watch_registers(offset, bytes),
            (Watched::Memory(page), Some(bytes)) => {
                self.watch_entry(page.plus(offset as u64), bytes)
            }
        }
        u64::from_le_bytes(value)
    }

    fn lose_watch(&mut self) {
        self.forget_queues();
    }

    fn os_started(&mut self) {
        self.os_has_started = true;
    }

    fn can_rearm(&mut self) -> bool {
        self.is_ready_to_wake()
    }

    fn rearm(&mut self) -> Result<(), StateError> {
        self.wake().map_err(|why| unmovable(DEVICE, why))
    }

    fn is_drained(&mut self) -> bool {
        self.poll_devices();
        self.dispatch_admin();
        self.traffic.as_ref().is_some_and(|it| it.is_drained())
            && self.admin.as_ref().is_none_or(|admin| admin.is_drained())
    }

    fn is_quiet(&mut self) -> bool {
        self.is_drained()
            && matches!(self.phase, Phase::Running)
            && self.usable
            && !self.shutdown.is_raised()
            && !self.worker.has_job()
            && !self.vector.is_masked()
            && self.admin.as_ref().is_some_and(|admin| admin.is_idle())
            && (self.traffic.as_ref()).is_some_and(|it| it.is_acknowledged(&self.guest))
    }

    fn log_dma(&mut self, log: &mut dyn DmaLog) {
        self.log_unlogged(Some(log));
        let flows = self.traffic.iter().flat_map(|it| it.flows.values());
        let admin = self.admin.iter().map(|admin| admin.completions);
        for ring in flows.map(|flow| flow.completions).chain(admin) {
            let (base, bytes) = ring.extent();
            log.note(base, bytes as u64);
        }
    }

    fn part(&self) -> (String, u16) {
        ("NVMe controller".into(), VERSION)
    }

    fn save(&mut self) -> Result<Part, StateError> {
        let state = self.savable().map_err(|why| unmovable(DEVICE, why))?;
        Ok(encode(self.part().0, VERSION, &state))
    }

    fn check(&self, part: &Part) -> Result<(), StateError> {
        self.fitting(part).map(drop)
    }

    fn restore(&mut self, part: &Part) -> Result<(), StateError> {
        let (state, setup) = self.fitting(part)?;
        (self.rebuild(&state, setup)).map_err(|why| unmovable(DEVICE, why))
    }
}

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    fn savable(&mut self) -> Result<State, &'static str> {
        let (true, Some(admin)) = (self.is_quiet(), &self.admin) else {
            return Err("it is not at rest");
        };
        self.vet(&admin.setup)?;
        admin.vet()?;
        match self.traffic.as_ref().and_then(|it| it.flaw) {
            Some(flaw) => Err(flaw),
            None if self.io.unlogged => Err(UNFOLLOWED_BUFFERS),
            None => self.state().ok_or(ASTRAY),
        }
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    pub(super) fn log_unlogged(&mut self, mut log: Option<&mut (dyn DmaLog + '_)>) {
        let Some(traffic) = &mut self.traffic else {
            return;
        };
        for (queue, command) in traffic.unlogged.drain(..) {
            if let Some(log) = &mut log
                && !fills::log(&self.guest, self.namespace, (queue, &command), *log)
            {
                traffic.flaw = Some(UNFOLLOWED_BUFFERS);
            }
        }
        for (base, bytes) in traffic.retired.drain(..) {
            log.iter_mut().for_each(|log| log.note(base, bytes as u64));
        }
    }
}
