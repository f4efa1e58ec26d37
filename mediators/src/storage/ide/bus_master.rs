//! A channel's DMA engine, and the guest's view of it while it is not the guest's.

use lostwax_hal::{Registers, Width};
use serde::{Deserialize, Serialize};

use super::regs::{self, DmaCommand, DmaStatus};
use super::table::OwnTable;
use crate::register::Block;
use crate::storage::ata::Transfer;

// Offsets alone, since only they can be matched on.
const COMMAND: usize = regs::DMA_COMMAND.offset;
const STATUS: usize = regs::DMA_STATUS.offset;
const TABLE: usize = regs::DMA_TABLE.offset;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Guest,
    /// The guest's settings reach it, but it stays stopped: the disk does not have their command.
    Withheld,
    /// It moves data for a command of the guest's that uses no DMA. The interrupt is the guest's.
    Proxy,
    /// The channel is on loan.
    Hidden,
}

/// The registers as the guest sees them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Saved {
    command: u8,
    status: u8,
    table: u32,
    armed: bool,
}

pub struct BusMaster<R> {
    pub block: Block<R>,
    in_use: Use,
    own_table: OwnTable,
    command: DmaCommand,
    pub table: u32,
    /// Whether the guest has started it, for a transfer that is not known to be over.
    pub armed: bool,
    /// Events that the guest has yet to clear, and that we had to clear to see our own.
    latched: DmaStatus,
}

impl<R: Registers> BusMaster<R> {
    pub fn new(block: Block<R>) -> Self {
        Self {
            in_use: Use::Guest,
            own_table: OwnTable::new(),
            command: block.get(regs::DMA_COMMAND),
            table: block.read(regs::DMA_TABLE),
            armed: false,
            latched: DmaStatus::empty(),
            block,
        }
    }

    /// Reads what the guest has done to it unseen. No transfer may be under way.
    pub fn wake(&mut self) {
        self.command = self.block.get(regs::DMA_COMMAND);
        self.table = self.block.read(regs::DMA_TABLE);
        (self.in_use, self.armed, self.latched) = (Use::Guest, false, DmaStatus::empty());
    }

    pub fn save(&self) -> Saved {
        Saved {
            command: self.command.bits(),
            status: self.read(STATUS),
            table: self.table,
            armed: self.armed,
        }
    }

    /// Leaves it withheld.
    pub fn restore(&mut self, saved: Saved) {
        self.put_to(Use::Withheld);
        let status = DmaStatus::from_bits_retain(saved.status);
        self.block.set(regs::DMA_STATUS, status | DmaStatus::EVENTS);
        self.latched = status & DmaStatus::EVENTS;
        self.write(TABLE, &saved.table.to_le_bytes());
        self.write_byte(COMMAND, saved.command);
        self.armed &= saved.armed;
    }

    /// Whether the guest has yet to stop it, which drivers do as they finish with a command.
    pub fn is_started(&self) -> bool {
        self.command.contains(DmaCommand::START)
    }

    pub fn status(&self) -> DmaStatus {
        self.block.get(regs::DMA_STATUS)
    }

    pub fn put_to(&mut self, next: Use) {
        if next == self.in_use {
            return;
        }
        if self.in_use == Use::Guest {
            self.armed = self.armed && self.status().contains(DmaStatus::ACTIVE);
        }
        self.stop();
        if self.is_ours() {
            self.clear(self.hidden_events());
            self.block.write(regs::DMA_TABLE, self.table);
        }
        self.in_use = next;
        if self.is_ours() {
            self.latched |= self.status() & DmaStatus::EVENTS;
            self.clear(DmaStatus::EVENTS);
        }
        self.apply_command();
    }

    /// Runs a transfer of our own, whose command `issue` gives to the disk.
    pub fn run(&mut self, transfer: &Transfer, issue: impl FnOnce()) {
        if transfer.regions.is_empty() {
            return issue();
        }
        let mut command = DmaCommand::empty();
        command.set(DmaCommand::TO_MEMORY, !transfer.to_disk);
        self.block
            .write(regs::DMA_TABLE, self.own_table.fill(&transfer.regions));
        self.block.set(regs::DMA_COMMAND, command);
        issue();
        self.block
            .set(regs::DMA_COMMAND, command | DmaCommand::START);
    }

    /// Ends a transfer of our own.
    pub fn abort(&self) {
        self.stop();
        self.clear(DmaStatus::EVENTS);
    }

    /// Reads one byte for the guest.
    pub fn read(&self, offset: usize) -> u8 {
        match offset {
            COMMAND => self.command.bits(),
            STATUS => {
                let mut status = (self.status() - self.hidden_events()) | self.latched;
                if self.in_use != Use::Guest {
                    status.set(DmaStatus::ACTIVE, self.armed);
                }
                status.bits()
            }
            TABLE.. => self.table.to_le_bytes()[offset - TABLE],
            _ => self
                .block
                .registers
                .load(self.block.base + offset, Width::Byte) as u8,
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(at) = offset.checked_sub(TABLE) {
            let mut table = self.table.to_le_bytes();
            table[at..][..bytes.len()].copy_from_slice(bytes);
            self.table = u32::from_le_bytes(table) & !3;
            if !self.is_ours() {
                self.block.write(regs::DMA_TABLE, self.table);
            }
            return;
        }
        for (offset, &byte) in (offset..).zip(bytes) {
            self.write_byte(offset, byte);
        }
    }

    fn write_byte(&mut self, offset: usize, value: u8) {
        match offset {
            COMMAND => {
                let was_started = self.is_started();
                self.command = DmaCommand::from_bits_truncate(value);
                self.armed = self.is_started() && (self.armed || !was_started);
                self.apply_command();
            }
            STATUS => {
                let status = DmaStatus::from_bits_retain(value);
                self.latched -= status;
                self.block
                    .set(regs::DMA_STATUS, status - self.hidden_events());
            }
            _ => self
                .block
                .registers
                .store(self.block.base + offset, Width::Byte, value.into()),
        }
    }

    fn is_ours(&self) -> bool {
        matches!(self.in_use, Use::Proxy | Use::Hidden)
    }

    fn hidden_events(&self) -> DmaStatus {
        match self.in_use {
            Use::Guest | Use::Withheld => DmaStatus::empty(),
            Use::Proxy => DmaStatus::ERROR,
            Use::Hidden => DmaStatus::EVENTS,
        }
    }

    fn apply_command(&self) {
        let mut command = self.command;
        command.set(DmaCommand::START, self.armed && self.in_use == Use::Guest);
        if !self.is_ours() {
            self.block.set(regs::DMA_COMMAND, command);
        }
    }

    fn stop(&self) {
        let command = self.block.get(regs::DMA_COMMAND);
        self.block
            .set(regs::DMA_COMMAND, command - DmaCommand::START);
    }

    /// The register's other bits are the guest's notes on which devices can do DMA.
    fn clear(&self, events: DmaStatus) {
        self.block.set(
            regs::DMA_STATUS,
            (self.status() - DmaStatus::EVENTS) | events,
        );
    }
}
