//! The registers of an NVMe controller. Section numbers are those of NVM Express 1.4.

use core::ops::Range;
use core::time::Duration;

use bitflags::bitflags;
use lostwax_hal::Registers;

use crate::register::{Block, Register};

// 3.1
pub const LIMITS: Register<Limits> = Register::at(0x00);
pub const ABILITIES: Register<Abilities> = Register::at(0x04);
pub const MASK_INTERRUPTS: Register = Register::at(0x0C);
pub const UNMASK_INTERRUPTS: Register = Register::at(0x10);
pub const CONFIG: Register<Config> = Register::at(0x14);
pub const STATUS: Register<Status> = Register::at(0x1C);
pub const ADMIN_SIZES: Register = Register::at(0x24);
pub const ADMIN_SUBMISSIONS: Register<u64> = Register::at(0x28);
pub const ADMIN_COMPLETIONS: Register<u64> = Register::at(0x30);

/// The three registers that place the admin queues.
pub const ADMIN_QUEUES: Range<usize> = ADMIN_SIZES.offset..ADMIN_COMPLETIONS.offset + 8;

pub const SUBSYSTEM_RESET: Range<usize> = 0x20..0x24;
const MEMORY_BUFFER_PLACE: Range<usize> = 0x38..0x40;
const MEMORY_BUFFER_CONTROL: Range<usize> = 0x50..0x64;
const SUBSYSTEM_SHUTDOWN: Range<usize> = 0x64..0x68;
const PERSISTENT_MEMORY: Range<usize> = 0xE00..0xE1C;

/// The registers of [`Abilities::HIDDEN`].
pub const HIDDEN: [Range<usize>; 5] = [
    SUBSYSTEM_RESET,
    MEMORY_BUFFER_PLACE,
    MEMORY_BUFFER_CONTROL,
    SUBSYSTEM_SHUTDOWN,
    PERSISTENT_MEMORY,
];

const FIRST_DOORBELL: usize = 0x1000;

bitflags! {
    /// The low half of CAP.
    #[derive(Clone, Copy)]
    pub struct Limits: u32 {
        const LAST_QUEUE_ENTRY = 0xFFFF;
        const CONTIGUOUS_QUEUES_ONLY = 1 << 16;
        const READY_HALF_SECONDS = 0xFF << 24;
    }

    /// The high half of CAP.
    #[derive(Clone, Copy)]
    pub struct Abilities: u32 {
        const DOORBELL_STRIDE = 0xF;
        const SUBSYSTEM_RESET = 1 << 4;
        const NVM_COMMAND_SET = 1 << 5;
        /// Both count doublings of 4 KiB.
        const SMALLEST_PAGE = 0xF << 16;
        const LARGEST_PAGE = 0xF << 20;
        const PERSISTENT_MEMORY = 1 << 24;
        const MEMORY_BUFFER = 1 << 25;
        const SUBSYSTEM_SHUTDOWN = 1 << 26;
        /// Ways to put queues where we cannot follow, or to stop the controller unseen.
        const HIDDEN = Self::SUBSYSTEM_RESET.bits()
            | Self::LARGEST_PAGE.bits()
            | Self::PERSISTENT_MEMORY.bits()
            | Self::MEMORY_BUFFER.bits()
            | Self::SUBSYSTEM_SHUTDOWN.bits();
    }

    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Config: u32 {
        const ENABLE = 1 << 0;
        const PAGE_SIZE = 0xF << 7;
        const SHUTDOWN = 3 << 14;
        const ENTRY_SIZES = 0xFF << 16;
        /// Commands of 64 bytes and completions of 16.
        const STANDARD_ENTRIES = 6 << 16 | 4 << 20;
    }

    #[derive(Clone, Copy)]
    pub struct Status: u32 {
        const READY = 1 << 0;
        const FATAL = 1 << 1;
        const SHUTDOWN = 3 << 2;
        const SHUTTING_DOWN = 1 << 2;
    }
}

/// The entries of the admin submission and completion queues, from [`ADMIN_SIZES`].
pub fn admin_entries(sizes: u32) -> [u32; 2] {
    [sizes, sizes >> 16].map(|last| (last & 0xFFF) + 1)
}

/// The queue with this id is the admin queue.
pub const ADMIN: u16 = 0;

#[derive(Clone, Copy)]
pub enum Doorbell {
    Submitted(u16),
    Acknowledged(u16),
}

/// The registers, and what CAP says of them.
pub struct Controller<R> {
    pub block: Block<R>,
    pub deepest_queue: u32,
    /// How long it may take to start or to stop.
    pub ready_timeout: Duration,
    stride: usize,
}

impl<R: Registers> Controller<R> {
    pub fn new(registers: R) -> Self {
        let block = Block { registers, base: 0 };
        let limits = block.get(LIMITS);
        let half_seconds = (limits & Limits::READY_HALF_SECONDS).bits() >> 24;
        Self {
            deepest_queue: (limits & Limits::LAST_QUEUE_ENTRY).bits() + 1,
            ready_timeout: Duration::from_millis(500) * half_seconds.max(1),
            stride: 4 << (block.get(ABILITIES) & Abilities::DOORBELL_STRIDE).bits(),
            block,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.block.get(STATUS).contains(Status::READY)
    }

    /// Starts a reset, which has ended every command once the controller is no longer ready.
    pub fn disable(&self) {
        self.block.set(CONFIG, Config::STANDARD_ENTRIES);
    }

    /// The registers of [`ADMIN_QUEUES`].
    pub fn admin_queues(&self) -> [u32; 5] {
        core::array::from_fn(|n| self.block.registers.read(ADMIN_QUEUES.start + 4 * n))
    }

    pub fn place_admin_queues(&self, registers: [u32; 5]) {
        for (offset, value) in ADMIN_QUEUES.step_by(4).zip(registers) {
            self.block.registers.write(offset, value);
        }
    }

    pub fn ring(&self, doorbell: Doorbell, index: u32) {
        let number = match doorbell {
            Doorbell::Submitted(queue) => 2 * usize::from(queue),
            Doorbell::Acknowledged(queue) => 2 * usize::from(queue) + 1,
        };
        let offset = FIRST_DOORBELL + number * self.stride;
        self.block.registers.write(offset, index);
    }

    /// The doorbell whose stride holds `offset`. MSI-X tables may lie beyond the last queue's.
    pub fn doorbell_at(&self, offset: usize, last_queue: u16) -> Option<Doorbell> {
        let number = offset.checked_sub(FIRST_DOORBELL)? / self.stride;
        let queue = u16::try_from(number / 2).ok()?;
        (queue <= last_queue).then_some(match number % 2 {
            0 => Doorbell::Submitted(queue),
            _ => Doorbell::Acknowledged(queue),
        })
    }
}
