//! Following the guest's admin commands while no doorbell is trapped.
//!
//! The writes to the admin submission queue are seen instead. When the driver begins an entry, it
//! is done with those before it, and their completions have yet to be overwritten.

use alloc::vec::Vec;
use core::{iter, mem};

use lostwax_hal::{Clock, GuestMemory, GuestPhys, PAGE_BYTES, Registers};
use zerocopy::IntoBytes;

use super::Nvme;
use super::admin::{self, AdminQueue};
use super::command::{Command, admin as opcode, feature, subject};
use super::laps::Script;
use super::life::{Owner, Phase};
use super::regs::{self, Config};
use crate::storage::Watched;

const ENTRY_BYTES: usize = size_of::<Command>();

/// The entry that the driver is filling.
#[derive(Clone, Copy)]
pub struct Draft {
    index: u32,
    /// A bit for each byte that it has written.
    written: u64,
}

impl<R: Registers, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    /// The admin queue, if its memory is sure to stay one until the controller is told otherwise.
    pub(super) fn followed(&self) -> Option<&AdminQueue> {
        let is_of_os = |admin: &&AdminQueue| admin.began_under_os || admin.began_with_msi_x;
        (self.admin.as_ref().filter(is_of_os)).filter(|_| !self.shutdown.is_raised())
    }

    pub(super) fn watched_pages(&self) -> Vec<Watched> {
        let pages = self.followed().into_iter().flat_map(|admin| {
            let (base, bytes) = admin.submissions.extent();
            let offsets = (0..bytes as u64).step_by(PAGE_BYTES);
            offsets.map(move |offset| Watched::Memory(base.plus(offset)))
        });
        iter::once(Watched::Registers).chain(pages).collect()
    }

    pub(super) fn watch_registers(&mut self, offset: usize, bytes: &[u8]) {
        let old = self.controller.block.get(regs::CONFIG);
        let mut new = old.bits().to_le_bytes();
        for (at, &byte) in (offset..).zip(bytes) {
            if let Some(lane) = new.get_mut(at.wrapping_sub(regs::CONFIG.offset)) {
                *lane = byte;
            }
        }
        let new = Config::from_bits_retain(u32::from_le_bytes(new));
        if !new.contains(Config::ENABLE)
            || new.intersects(Config::SHUTDOWN)
            || regs::SUBSYSTEM_RESET.contains(&offset)
        {
            self.finish_draft();
            self.forget_queues();
        } else if !old.contains(Config::ENABLE) {
            self.forget_queues();
            self.shutdown.lower();
            self.admin = AdminQueue::new(&self.guest, self.controller.admin_queues(), true)
                .filter(|_| self.os_has_started);
        }
    }

    /// May change the bytes, if they complete a command that must not go as it is.
    pub(super) fn watch_entry(&mut self, address: GuestPhys, bytes: &mut [u8]) {
        let Some((base, length)) = self.followed().map(|admin| admin.submissions.extent()) else {
            return;
        };
        let offset = address.0.wrapping_sub(base.0) as usize;
        if offset >= length {
            return;
        }
        self.admin_used_at = self.clock.now();
        let (index, within) = ((offset / ENTRY_BYTES) as u32, offset % ENTRY_BYTES);
        if !self.begin_draft(index) || within + bytes.len() > ENTRY_BYTES {
            return self.forget_queues();
        }
        let Some(AdminQueue {
            draft: Some(draft),
            submissions,
            ..
        }) = &mut self.admin
        else {
            return;
        };
        let written = draft.written | ((1 << bytes.len()) - 1) << within;
        if mem::replace(&mut draft.written, written) == u64::MAX || written != u64::MAX {
            return;
        }
        let submissions = *submissions;
        let Ok(mut command) = submissions.load(&self.guest, index) else {
            return;
        };
        command.as_mut_bytes()[within..][..bytes.len()].copy_from_slice(bytes);
        if let Some(other) = self.replacement(command)
            && submissions.store(&self.guest, index, &other).is_ok()
        {
            bytes.copy_from_slice(&other.as_bytes()[within..][..bytes.len()]);
        }
    }

    /// Takes the last entry for finished, and says whether there were new completions.
    pub(super) fn finish_draft(&mut self) -> bool {
        let is_followed = self.followed().is_some();
        let Some(admin) = self.admin.as_mut().filter(|_| is_followed) else {
            return false;
        };
        if admin.draft.take().is_some() {
            admin.adopt(&self.guest);
        }
        let before = admin.completions.cursor.position();
        admin.follow(&self.guest);
        self.alone &= !admin.setup.reshaped;
        admin.completions.cursor.position() != before
    }

    /// From here on the controller has nothing that we know of.
    pub(super) fn forget_queues(&mut self) {
        self.abandoned |= mem::take(&mut self.equipped);
        (self.admin, self.owner, self.phase) = (None, Owner::Guest, Phase::Off);
    }

    /// Says whether the driver is going through its queue in order.
    fn begin_draft(&mut self, index: u32) -> bool {
        let draft = self.admin.as_ref().and_then(|admin| admin.draft);
        if draft.is_some_and(|draft| draft.index == index) {
            return true;
        }
        let Some(admin) = &mut self.admin else {
            return false;
        };
        // The one before may also have been written just before the watch began.
        if admin.submissions.passed != index {
            admin.adopt(&self.guest);
        }
        admin.draft = None;
        self.finish_draft();
        self.admin.as_mut().is_some_and(|admin| {
            admin.draft = Some(Draft { index, written: 0 });
            admin.submissions.passed == index
        })
    }

    /// A guest that never learns of shadow doorbells and SGLs uses neither. That is safer than
    /// failing the command that sets up the former, which takes a driver down a path rarely tried.
    fn replacement(&self, command: Command) -> Option<Command> {
        let replacement = match (command.opcode, command.arguments[0] as u8) {
            (opcode::IDENTIFY, subject::CONTROLLER) => {
                admin::describe(&self.guest, &command, &self.identity).ok()?;
                Script::padding()
            }
            // A controller need give no more than it is asked for, and cannot be asked again.
            (opcode::SET_FEATURES, feature::QUEUE_COUNT) => {
                let (asked, ours) = (command.arguments[1], self.worker.pair.queue);
                let most = (asked & 0xFFFF).max(asked >> 16) + 1;
                (most < ours.into()).then(|| Command::allocate_queues(ours))?
            }
            _ => return None,
        };
        Some(replacement.with_id(command.id))
    }
}
