//! The saved state of a controller at rest.

use alloc::vec::Vec;

use lostwax_hal::{Clock, GuestMemory, Part, Registers};
use serde::{Deserialize, Serialize};

use super::Nvme;
use super::admin::MAX_EVENT_REQUESTS;
use super::command::Command;
use super::moving::DEVICE;
use super::regs::{self, Config};
use super::setup::Setup;
use crate::state::{StateError, decode};
use crate::storage::movable::unmovable;

pub const VERSION: u16 = 1;

/// What a driver learns once, and then relies on.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct Shape {
    capabilities: [u32; 2],
    namespace: u32,
    sector_bytes: u64,
    max_transfer_bytes: u64,
    has_write_cache: bool,
}

/// Where a queue pair stands, with nothing in flight and everything acknowledged.
#[derive(Serialize, Deserialize)]
pub struct Standing {
    /// Of the completion queue, over the two laps that it takes for the phase tag to come back.
    pub position: u32,
    /// The submission queue's head.
    pub head: u32,
    /// The tail that the guest rang.
    pub tail: u32,
    /// The commands from the head on that we took, whose entries may have been used for others.
    pub held: Vec<Command>,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    shape: Shape,
    pub config: u32,
    pub admin_queues: [u32; 5],
    /// Only without MSI-X.
    pub masked_interrupts: u32,
    pub caching: bool,
    setup: Vec<Command>,
    /// The ids of the outstanding event requests.
    pub events: Vec<u16>,
    pub admin: Standing,
    /// In the order of their ids.
    pub pairs: Vec<Standing>,
}

impl Standing {
    fn fits(&self, submissions: u32, completions: u32) -> bool {
        let waiting = || (self.tail + submissions - self.head) % submissions;
        self.position < 2 * completions
            && self.head.max(self.tail) < submissions
            && self.held.len() <= waiting() as usize
    }
}

impl State {
    fn is_sound(&self, setup: &Setup) -> bool {
        let config = Config::from_bits_retain(self.config);
        let [submissions, completions] = regs::admin_entries(self.admin_queues[0]);
        let is_repeated = |(at, id)| self.events[..at].contains(id);
        config & (Config::ENABLE | Config::SHUTDOWN | Config::PAGE_SIZE) == Config::ENABLE
            && self.admin.fits(submissions, completions)
            && self.admin.head == self.admin.tail
            && self.events.len() <= MAX_EVENT_REQUESTS
            && !self.events.iter().enumerate().any(is_repeated)
            && self.pairs.len() == setup.pairs().count()
            && setup.pairs().zip(&self.pairs).all(|(pair, standing)| {
                let entries = pair.entries();
                standing.fits(entries, entries) && standing.position % entries == standing.head
            })
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    fn shape(&self) -> Shape {
        let block = &self.controller.block;
        Shape {
            capabilities: [block.read(regs::LIMITS), block.read(regs::ABILITIES)],
            namespace: self.namespace.id,
            sector_bytes: self.namespace.sector_bytes,
            max_transfer_bytes: self.namespace.max_transfer_bytes,
            has_write_cache: self.identity.has_write_cache(),
        }
    }

    /// `None` unless we are awake, and follow all of the guest's queues.
    pub(super) fn state(&self) -> Option<State> {
        let (admin, traffic) = (self.admin.as_ref()?, self.traffic.as_ref()?);
        let standing = |queue| {
            let submissions = self.io.queue(queue)?;
            Some(Standing {
                position: traffic.flows.get(&queue)?.completions.cursor.position(),
                head: submissions.passed,
                tail: submissions.tail,
                held: self.io.held_of(queue).collect(),
            })
        };
        let pairs = admin.setup.pairs().map(|pair| standing(pair.queue()));
        Some(State {
            shape: self.shape(),
            config: self.wishes.config.bits(),
            admin_queues: self.wishes.admin_queues,
            masked_interrupts: match self.vector.is_msi_x() {
                true => 0,
                false => self.controller.block.read(regs::MASK_INTERRUPTS),
            },
            caching: self.caching,
            setup: admin.setup.commands(),
            events: admin.event_ids.clone(),
            admin: Standing {
                position: admin.completions.cursor.position(),
                head: admin.submissions.passed,
                tail: admin.submissions.tail,
                held: Vec::new(),
            },
            pairs: pairs.collect::<Option<_>>()?,
        })
    }

    /// Only what [`Setup`] keeps of the saved commands ever reaches the controller.
    pub(super) fn fitting(&self, part: &Part) -> Result<(State, Setup), StateError> {
        let state: State = decode(part, VERSION)?;
        if state.shape != self.shape() {
            let reason = "the new one has other capabilities, or another kind of namespace";
            return Err(unmovable(DEVICE, reason));
        }
        let mut setup = Setup::default();
        (state.setup.iter()).for_each(|command| setup.record(*command));
        self.vet(&setup).map_err(|why| unmovable(DEVICE, why))?;
        match state.is_sound(&setup) {
            true => Ok((state, setup)),
            false => Err(StateError::Damaged(part.name.clone())),
        }
    }
}
