//! What the guest has set up through its admin queue. None of it can be read back from the
//! controller, so the commands that succeeded are kept, to be given to another one.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::command::{Command, admin, feature, queue_flag};

/// Linux makes no deeper queue, and each is copied aside while it is driven to its position.
pub const DEEPEST_QUEUE: u32 = 4096;

/// Beyond the vectors of as many queues as a guest may have, the other features are few.
const MAX_FEATURES: usize = 320;
const MAX_PAIRS: usize = 256;

/// In the first argument of a Set Features: keep the value through a power cycle.
const SAVE: u32 = 1 << 31;
/// In a temperature threshold: which sensor, and which side.
const WHICH_THRESHOLD: u32 = 0x3F << 16;

/// An I/O queue pair, as the two commands that create it.
#[derive(Clone, Copy)]
pub struct GuestPair {
    pub completions: Command,
    pub submissions: Command,
}

impl GuestPair {
    pub fn queue(&self) -> u16 {
        self.completions.arguments[0] as u16
    }

    pub fn entries(&self) -> u32 {
        (self.completions.arguments[0] >> 16) + 1
    }

    pub fn vector(&self) -> Option<u16> {
        let flags = self.completions.arguments[1];
        (flags & queue_flag::INTERRUPTS != 0).then_some((flags >> 16) as u16)
    }

    /// Only then do the completions tell where both queues stand.
    fn is_matched(&self) -> bool {
        let ([which, flags, ..], [same, partner, ..]) =
            (self.completions.arguments, self.submissions.arguments);
        which == same
            && (partner >> 16) as u16 == self.queue()
            && flags & partner & queue_flag::CONTIGUOUS != 0
    }
}

#[derive(Default)]
pub struct Setup {
    completions: BTreeMap<u16, Command>,
    submissions: BTreeMap<u16, Command>,
    /// By id and by what else tells two settings of one feature apart.
    features: BTreeMap<(u8, u32), Command>,
    shadow_doorbells: bool,
    too_large: bool,
    /// The guest has formatted, made, deleted or attached a namespace.
    pub reshaped: bool,
}

impl Setup {
    /// Takes note of a command that has succeeded.
    pub fn record(&mut self, mut command: Command) {
        let [first, second, ..] = command.arguments;
        let queue = first as u16;
        let (queues, features) = (
            self.completions.len().max(self.submissions.len()),
            self.features.len(),
        );
        self.too_large |= queues > MAX_PAIRS || features > MAX_FEATURES;
        match command.opcode {
            admin::FORMAT | admin::MANAGE_NAMESPACE | admin::ATTACH_NAMESPACE => {
                self.reshaped = true
            }
            _ if self.too_large => {}
            admin::CREATE_COMPLETIONS => _ = self.completions.insert(queue, command),
            admin::CREATE_SUBMISSIONS => _ = self.submissions.insert(queue, command),
            // The half that is left would be out of step with a new other half.
            admin::DELETE_COMPLETIONS | admin::DELETE_SUBMISSIONS => {
                self.completions.remove(&queue);
                self.submissions.remove(&queue);
            }
            admin::SHADOW_DOORBELLS => self.shadow_doorbells = true,
            admin::SET_FEATURES if feature::PORTABLE.contains(&(first as u8)) => {
                let which = match first as u8 {
                    feature::TEMPERATURE => second & WHICH_THRESHOLD,
                    feature::VECTOR => second & 0xFFFF,
                    _ => 0,
                };
                command.arguments[0] &= !SAVE;
                self.features.insert((first as u8, which), command);
            }
            _ => {}
        }
    }

    /// There is more than we keep.
    pub fn overflow(&mut self) {
        self.too_large = true;
    }

    pub fn pair(&self, queue: u16) -> Option<GuestPair> {
        Some(GuestPair {
            completions: *self.completions.get(&queue)?,
            submissions: *self.submissions.get(&queue)?,
        })
    }

    pub fn pairs(&self) -> impl Iterator<Item = GuestPair> {
        self.submissions
            .keys()
            .filter_map(|&queue| self.pair(queue))
    }

    pub fn features(&self) -> impl Iterator<Item = Command> {
        self.features.values().copied()
    }

    /// Those from which [`record`](Self::record) makes the same set-up again.
    pub fn commands(&self) -> Vec<Command> {
        let queues = self.completions.values().chain(self.submissions.values());
        queues.copied().chain(self.features()).collect()
    }

    /// Says why the set-up cannot move, if so. The guest may use the queues below `our_queue`.
    pub fn vet(&self, our_queue: u16) -> Result<(), &'static str> {
        let ids = || self.completions.keys();
        if self.shadow_doorbells {
            Err("its driver rings doorbells in memory")
        } else if self.too_large {
            Err("its driver has more queues, features or admin commands than we can follow")
        } else if ids().any(|id| !(1..our_queue).contains(id)) {
            Err("its driver leaves no queue pair free")
        } else if !ids().eq(self.submissions.keys()) || !self.pairs().all(|it| it.is_matched()) {
            Err("its driver's queues are not in contiguous pairs of one id and size")
        } else if self.pairs().any(|pair| pair.entries() > DEEPEST_QUEUE) {
            Err("its driver has a queue of more than 4096 entries")
        } else {
            Ok(())
        }
    }
}
