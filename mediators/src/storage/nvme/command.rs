//! Commands and completions as they lie in a queue (4.2, 4.6).

use lostwax_hal::HostPhys;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The namespace id that means all of them.
pub const BROADCAST: u32 = u32::MAX;

/// Admin opcodes (5).
pub mod admin {
    pub const DELETE_SUBMISSIONS: u8 = 0x00;
    pub const CREATE_SUBMISSIONS: u8 = 0x01;
    pub const GET_LOG_PAGE: u8 = 0x02;
    pub const DELETE_COMPLETIONS: u8 = 0x04;
    pub const CREATE_COMPLETIONS: u8 = 0x05;
    pub const IDENTIFY: u8 = 0x06;
    pub const ABORT: u8 = 0x08;
    pub const SET_FEATURES: u8 = 0x09;
    pub const GET_FEATURES: u8 = 0x0A;
    pub const AWAIT_EVENT: u8 = 0x0C;
    pub const MANAGE_NAMESPACE: u8 = 0x0D;
    pub const SELF_TEST: u8 = 0x14;
    pub const ATTACH_NAMESPACE: u8 = 0x15;
    pub const KEEP_ALIVE: u8 = 0x18;
    pub const DIRECTIVE_RECEIVE: u8 = 0x1A;
    pub const MANAGEMENT_RECEIVE: u8 = 0x1E;
    pub const SHADOW_DOORBELLS: u8 = 0x7C;
    pub const FORMAT: u8 = 0x80;
    pub const SECURITY_RECEIVE: u8 = 0x82;
    pub const GET_LBA_STATUS: u8 = 0x86;
}

/// Opcodes of the NVM command set (6).
pub mod io {
    pub const FLUSH: u8 = 0x00;
    pub const WRITE: u8 = 0x01;
    pub const READ: u8 = 0x02;
    pub const COMPARE: u8 = 0x05;
    pub const WRITE_ZEROES: u8 = 0x08;
    pub const DATASET_MANAGEMENT: u8 = 0x09;
    pub const VERIFY: u8 = 0x0C;
    pub const COPY: u8 = 0x19;
}

/// Feature ids (5.21.1).
pub mod feature {
    pub const RESERVED: u8 = 0x00;
    pub const ARBITRATION: u8 = 0x01;
    pub const TEMPERATURE: u8 = 0x04;
    pub const WRITE_CACHE: u8 = 0x06;
    pub const QUEUE_COUNT: u8 = 0x07;
    pub const VECTOR: u8 = 0x09;
    pub const WRITE_PROTECTION: u8 = 0x84;

    /// Those that a command sets without data, and that mean the same on another controller.
    pub const PORTABLE: &[u8] = &[
        0x02, // Power Management
        0x05, // Error Recovery
        0x08, // Interrupt Coalescing
        0x0A, // Write Atomicity Normal
        0x0B, // Asynchronous Event Configuration
        0x10, // Host Controlled Thermal Management
        0x11, // Non-Operational Power State Config
        ARBITRATION,
        TEMPERATURE,
        VECTOR,
    ];
}

/// What an Identify asks about (5.15.1).
pub mod subject {
    pub const NAMESPACE: u8 = 0x00;
    pub const CONTROLLER: u8 = 0x01;
    pub const ACTIVE_NAMESPACES: u8 = 0x02;
}

/// In the second argument of a command that creates a queue (5.3, 5.4).
pub mod queue_flag {
    pub const CONTIGUOUS: u32 = 1 << 0;
    pub const INTERRUPTS: u32 = 1 << 1;
    pub const MEDIUM_PRIORITY: u32 = 2 << 1;
}

#[derive(
    Clone, Copy, Default, PartialEq, Eq, FromBytes, Immutable, IntoBytes, Serialize, Deserialize,
)]
#[repr(C)]
pub struct Command {
    pub opcode: u8,
    flags: u8,
    pub id: u16,
    pub namespace: u32,
    reserved: u64,
    metadata: u64,
    /// The first page of the data, and the second or a list of the others.
    pub pages: [u64; 2],
    /// Dwords 10 to 15.
    pub arguments: [u32; 6],
}

impl Command {
    const FUSED: u8 = 3;
    const SECOND_HALF: u8 = 2;
    const SCATTER_GATHER: u8 = 3 << 6;
    const FORCE_UNIT_ACCESS: u32 = 1 << 30;

    fn new(opcode: u8, namespace: u32, [a, b, c]: [u32; 3]) -> Self {
        Self {
            opcode,
            namespace,
            arguments: [a, b, c, 0, 0, 0],
            ..Self::default()
        }
    }

    pub fn identify(subject: u8, namespace: u32) -> Self {
        Self::new(admin::IDENTIFY, namespace, [subject.into(), 0, 0])
    }

    pub fn get_feature(feature: u8) -> Self {
        Self::new(admin::GET_FEATURES, 0, [feature.into(), 0, 0])
    }

    pub fn set_feature(feature: u8, value: u32) -> Self {
        Self::new(admin::SET_FEATURES, 0, [feature.into(), value, 0])
    }

    pub fn allocate_queues(count: u16) -> Self {
        Self::set_feature(feature::QUEUE_COUNT, queue_counts(count))
    }

    pub fn await_event() -> Self {
        Self::new(admin::AWAIT_EVENT, 0, [0; 3])
    }

    pub fn create_queue(opcode: u8, queue: u16, entries: u32, flags: u32) -> Self {
        let which = u32::from(queue) | (entries - 1) << 16;
        Self::new(opcode, 0, [which, flags | queue_flag::CONTIGUOUS, 0])
    }

    pub fn delete_queue(opcode: u8, queue: u16) -> Self {
        Self::new(opcode, 0, [queue.into(), 0, 0])
    }

    pub fn flush(namespace: u32) -> Self {
        Self::new(io::FLUSH, namespace, [0; 3])
    }

    /// A Dataset Management without attributes, which asks nothing of its one range.
    pub fn hint(namespace: u32) -> Self {
        Self::new(io::DATASET_MANAGEMENT, namespace, [0; 3])
    }

    /// Any command that names a run of sectors as a read does.
    pub fn transfer(opcode: u8, namespace: u32, first: u64, count: u32) -> Self {
        let arguments = [first as u32, (first >> 32) as u32, count - 1];
        Self::new(opcode, namespace, arguments)
    }

    pub fn with_pages(self, HostPhys(first): HostPhys, HostPhys(rest): HostPhys) -> Self {
        let pages = [first, rest];
        Self { pages, ..self }
    }

    pub fn with_page(self, page: HostPhys) -> Self {
        self.with_pages(page, HostPhys(0))
    }

    pub fn with_id(self, id: u16) -> Self {
        Self { id, ..self }
    }

    /// Marked as the second half of a fused operation.
    pub fn second_half(self) -> Self {
        let flags = Self::SECOND_HALF;
        Self { flags, ..self }
    }

    pub fn is_fused(&self) -> bool {
        self.flags & Self::FUSED != 0
    }

    pub fn has_page_list(&self) -> bool {
        self.flags & Self::SCATTER_GATHER == 0
    }

    pub fn forces_unit_access(&self) -> bool {
        self.arguments[2] & Self::FORCE_UNIT_ACCESS != 0
    }

    /// The first sector of a transfer, and how many it has.
    pub fn sectors(&self) -> (u64, u32) {
        let [low, high, last, ..] = self.arguments;
        (u64::from(low) | u64::from(high) << 32, (last & 0xFFFF) + 1)
    }
}

/// The value of the feature that gives this many queues of each kind.
pub fn queue_counts(count: u16) -> u32 {
    u32::from(count - 1) * 0x1_0001
}

/// How many queue pairs that feature's value gives.
pub fn queue_pairs(counts: u32) -> u32 {
    (counts & 0xFFFF).min(counts >> 16) + 1
}

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Completion {
    pub result: u32,
    reserved: u32,
    /// How far the controller has read the submission queue.
    pub head: u16,
    queue: u16,
    pub id: u16,
    /// The status, above the phase tag.
    pub status: u16,
}

impl Completion {
    pub const PHASE: u16 = 1;
    /// The status code and its type.
    const CODE: u16 = 0x7FF << 1;

    /// The result, or the status code of a command that failed.
    pub fn outcome(&self) -> Result<u32, u16> {
        match (self.status & Self::CODE) >> 1 {
            0 => Ok(self.result),
            code => Err(code),
        }
    }
}
