//! The data window and the shadow memory: all that the back end sees of a board.

use lostwax_virtq::{Area, Fault, JOURNAL_BYTES, Layout, MAX_QUEUE_SIZE, Memory, Rings};

use crate::register::block;
use crate::{Line, Register};

pub const WINDOW_BYTES: usize = SERIAL + Line::BYTES;
pub const SHADOW_BYTES: usize = Function::Socket.shadow_bytes();

/// A page, and the few bytes that go with one in a request.
pub const BUFFER_BYTES: usize = 4160;

pub(crate) const SHADOW_SIZE: u16 = MAX_QUEUE_SIZE;
const MAX_QUEUES: usize = 4;
const BUFFERS: usize = Layout::BYTES + JOURNAL_BYTES;
const QUEUE_BYTES: usize = BUFFERS + SHADOW_SIZE as usize * BUFFER_BYTES;
const FUNCTION_BYTES: usize = 0x1000;
const SERIAL: usize = 0x8000;

// In a function's block. The base writes these two and the configuration before power-on.
pub const DEVICE_FEATURES: Register<u64> = Register::at(0x00);
pub const MAILBOX_TAIL: Register<u32> = Register::at(0x08);
// The card writes these.
pub const DRIVER_FEATURES: Register<u64> = Register::at(0x40);
/// A bit for each queue that the board's driver has started.
pub const RUNNING: Register<u32> = Register::at(0x48);
pub const MAILBOX: Register<u32> = Register::at(0x4c);
pub const MAILBOX_HEAD: Register<u32> = Register::at(0x50);
/// How often a queue has broken, and the [`Fault`] of the last.
pub const FAULTS: Register<u32> = Register::at(0x54);
pub const LAST_FAULT: Register<u32> = Register::at(0x58);
const CONFIGURATION: usize = 0x100;
pub const CONFIGURATION_BYTES: usize = 0x100;
const QUEUES: usize = 0x200;
const QUEUE_BLOCK_BYTES: usize = 0x80;

// In a queue's block.
/// How many chains the card has put on the shadow ring. It writes the same to the ring's index.
pub const HEAD: Register<u16> = Register::at(0x00);
/// How many the base has given back.
pub const TAIL: Register<u16> = Register::at(0x40);

/// Counts a broken queue in its function's block.
pub fn record(registers: &Area, fault: Fault) {
    LAST_FAULT.set(registers, fault as u32);
    FAULTS.set(registers, FAULTS.get(registers).wrapping_add(1));
}

/// A virtio device of the board.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Disk = 0,
    Network = 1,
    /// A board has it only where it [is offered](Bond::is_offered).
    Socket = 2,
}

impl Function {
    pub const ALL: [Self; 3] = [Self::Disk, Self::Network, Self::Socket];

    pub const fn queues(self) -> usize {
        match self {
            Self::Disk => 4,
            Self::Network => 2,
            Self::Socket => 3,
        }
    }

    /// The shadow memory of a card whose last function this is.
    pub const fn shadow_bytes(self) -> usize {
        (self as usize + 1) * MAX_QUEUES * QUEUE_BYTES
    }
}

/// What the card has in its mailbox until `MAILBOX_TAIL` equals `MAILBOX_HEAD`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message {
    /// The queue's shadow ring is fresh, and its bit in `RUNNING` is set.
    Start(usize),
    /// The bit is clear. The answer says that the base has let go of the ring and its buffers.
    Stop(usize),
}

impl Message {
    pub fn encode(self) -> u32 {
        match self {
            Self::Start(queue) => 0x100 | queue as u32,
            Self::Stop(queue) => 0x200 | queue as u32,
        }
    }

    pub fn decode(word: u32) -> Option<Self> {
        let queue = (word & 0xff) as usize;
        let both = [Self::Start(queue), Self::Stop(queue)];
        both.into_iter().find(|message| message.encode() == word)
    }
}

/// A card's data window and shadow memory, of [`WINDOW_BYTES`] and [`SHADOW_BYTES`].
#[derive(Clone)]
pub struct Bond {
    pub window: Area,
    pub shadow: Area,
}

impl Bond {
    pub fn registers(&self, function: Function) -> Area {
        block(
            &self.window,
            function as usize * FUNCTION_BYTES,
            FUNCTION_BYTES,
        )
    }

    /// Whether the base has given the function any features. The card looks at power-on.
    pub fn is_offered(&self, function: Function) -> bool {
        DEVICE_FEATURES.get(&self.registers(function)) != 0
    }

    /// What the board reads as the device's configuration.
    pub fn configuration(&self, function: Function) -> Area {
        block(
            &self.registers(function),
            CONFIGURATION,
            CONFIGURATION_BYTES,
        )
    }

    pub fn serial(&self) -> Line {
        Line::at(&self.window, SERIAL)
    }

    /// A shadow descriptor's address is an offset into the shadow memory.
    pub fn memory(&self) -> Memory {
        Memory::of(self.shadow.clone())
    }

    pub fn queue(&self, function: Function, queue: usize) -> Shadow {
        assert!(queue < function.queues());
        let start = (function as usize * MAX_QUEUES + queue) * QUEUE_BYTES;
        let rings = Rings::new(&self.memory(), Layout::at(start as u64, SHADOW_SIZE));
        let registers = QUEUES + queue * QUEUE_BLOCK_BYTES;
        Shadow {
            registers: block(&self.registers(function), registers, QUEUE_BLOCK_BYTES),
            rings: rings.expect("shadow memory of the contract's size"),
            journal: block(&self.shadow, start + Layout::BYTES, JOURNAL_BYTES),
            state: block(&self.shadow, start, BUFFERS),
            buffers: (start + BUFFERS) as u64,
        }
    }
}

/// The base's side of one queue.
pub struct Shadow {
    pub registers: Area,
    pub rings: Rings,
    /// The base's own. The card only zeros it.
    pub journal: Area,
    /// The rings and the journal.
    pub(crate) state: Area,
    /// The address of descriptor 0's buffer.
    pub(crate) buffers: u64,
}
