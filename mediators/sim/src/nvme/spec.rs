//! Registers, commands and status codes.

pub const CAP: usize = 0x00;
pub const CAP_HIGH: usize = 0x04;
pub const VS: usize = 0x08;
pub const INTMS: usize = 0x0C;
pub const INTMC: usize = 0x10;
pub const CC: usize = 0x14;
pub const CSTS: usize = 0x1C;
pub const NSSR: usize = 0x20;
pub const AQA: usize = 0x24;
pub const ASQ: usize = 0x28;
pub const ACQ: usize = 0x30;
pub const CMBLOC: usize = 0x38;
pub const CMBSZ: usize = 0x3C;
pub const CMBMSC: usize = 0x50;
pub const PMRCAP: usize = 0xE00;
pub const PMRCTL: usize = 0xE04;
pub const DOORBELLS: usize = 0x1000;

pub const CAP_CQR: u32 = 1 << 16;
/// NSSRS, MPSMAX, PMRS and CMBS, in the high half.
pub const CAP_EXTRAS: u32 = 1 << 4 | 4 << 20 | 1 << 24 | 1 << 25;
pub const CC_EN: u32 = 1;
pub const CC_SHN: u32 = 1 << 14;
pub const CC_SIZES: u32 = 6 << 16 | 4 << 20;
pub const CSTS_RDY: u32 = 1;
pub const CSTS_CFS: u32 = 2;
pub const SHST: u32 = 3 << 2;
pub const SHST_OCCURRING: u32 = 1 << 2;
pub const SHST_COMPLETE: u32 = 2 << 2;

pub const DELETE_SQ: u8 = 0x00;
pub const CREATE_SQ: u8 = 0x01;
pub const GET_LOG_PAGE: u8 = 0x02;
pub const DELETE_CQ: u8 = 0x04;
pub const CREATE_CQ: u8 = 0x05;
pub const IDENTIFY: u8 = 0x06;
pub const ABORT: u8 = 0x08;
pub const SET_FEATURES: u8 = 0x09;
pub const GET_FEATURES: u8 = 0x0A;
pub const ASYNC_EVENT: u8 = 0x0C;
pub const NS_MANAGEMENT: u8 = 0x0D;
pub const FIRMWARE_COMMIT: u8 = 0x10;
pub const NS_ATTACHMENT: u8 = 0x15;
pub const DOORBELL_BUFFER: u8 = 0x7C;
pub const FORMAT: u8 = 0x80;
pub const SECURITY_SEND: u8 = 0x81;
pub const SANITIZE: u8 = 0x84;

pub const FLUSH: u8 = 0x00;
pub const WRITE: u8 = 0x01;
pub const READ: u8 = 0x02;
pub const WRITE_UNCORRECTABLE: u8 = 0x04;
pub const COMPARE: u8 = 0x05;
pub const WRITE_ZEROES: u8 = 0x08;
pub const DSM: u8 = 0x09;
pub const VERIFY: u8 = 0x0C;
pub const COPY: u8 = 0x19;

pub const ARBITRATION: u32 = 0x01;
pub const VOLATILE_WRITE_CACHE: u32 = 0x06;
pub const NUMBER_OF_QUEUES: u32 = 0x07;

/// In dword 0.
pub const FUSE_FIRST: u32 = 1 << 8;
pub const PSDT_SGL: u32 = 1 << 14;
/// In dword 12.
pub const FUA: u32 = 1 << 30;
pub const ALL_NAMESPACES: u32 = u32::MAX;

pub const INVALID_OPCODE: u16 = 0x01;
pub const INVALID_FIELD: u16 = 0x02;
pub const TRANSFER_ERROR: u16 = 0x04;
pub const MISSING_FUSED_COMMAND: u16 = 0x0A;
pub const INVALID_NAMESPACE: u16 = 0x0B;
pub const SEQUENCE_ERROR: u16 = 0x0C;
pub const PRP_OFFSET_INVALID: u16 = 0x13;
pub const LBA_OUT_OF_RANGE: u16 = 0x80;
pub const INVALID_CQ: u16 = 0x100;
pub const INVALID_QUEUE_ID: u16 = 0x101;
pub const INVALID_QUEUE_SIZE: u16 = 0x102;
pub const EVENT_LIMIT_EXCEEDED: u16 = 0x105;
pub const INVALID_VECTOR: u16 = 0x108;
pub const INVALID_DELETION: u16 = 0x10C;
pub const WRITE_FAULT: u16 = 0x280;
pub const READ_ERROR: u16 = 0x281;
pub const COMPARE_FAILURE: u16 = 0x285;

pub const PAGE: u64 = 4096;

/// Dword 0 of a completion, or its status code.
pub type Outcome = Result<u32, u16>;

/// A submission queue entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry(pub [u32; 16]);

impl Entry {
    /// The arguments start at dword 10.
    pub fn new(opcode: u8, namespace: u32, arguments: &[u32]) -> Self {
        let mut words = [0; 16];
        (words[0], words[1]) = (opcode.into(), namespace);
        words[10..][..arguments.len()].copy_from_slice(arguments);
        Self(words)
    }

    pub fn admin(opcode: u8, arguments: &[u32]) -> Self {
        Self::new(opcode, 0, arguments)
    }

    pub fn io(opcode: u8, namespace: u32, lba: u64, sectors: u32) -> Self {
        let arguments = [lba as u32, (lba >> 32) as u32, sectors - 1];
        Self::new(opcode, namespace, &arguments)
    }

    /// A deallocate, and its data: each range is an LBA and a count.
    pub fn deallocate(namespace: u32, ranges: &[(u64, u32)]) -> (Self, Vec<u8>) {
        let range = |&(lba, count): &(u64, u32)| u128::from(lba) << 64 | u128::from(count) << 32;
        let list = ranges.iter().map(range).flat_map(u128::to_le_bytes);
        let entry = Self::new(DSM, namespace, &[ranges.len() as u32 - 1, 1 << 2]);
        (entry, list.collect())
    }

    pub fn set(mut self, word: usize, bits: u32) -> Self {
        self.0[word] |= bits;
        self
    }

    pub fn with_id(mut self, id: u16) -> Self {
        self.0[0] = self.0[0] & 0xFFFF | u32::from(id) << 16;
        self
    }

    pub fn with_prps(mut self, first: u64, second: u64) -> Self {
        let halves = [first, first >> 32, second, second >> 32];
        self.0[6..10].copy_from_slice(&halves.map(|half| half as u32));
        self
    }

    pub fn opcode(&self) -> u8 {
        self.0[0] as u8
    }

    pub fn id(&self) -> u16 {
        (self.0[0] >> 16) as u16
    }

    /// The 64 bits from this dword on.
    pub fn wide(&self, word: usize) -> u64 {
        u64::from(self.0[word + 1]) << 32 | u64::from(self.0[word])
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (words, _) = bytes.as_chunks();
        Self(std::array::from_fn(|n| u32::from_le_bytes(words[n])))
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.map(u32::to_le_bytes).concat()
    }
}
