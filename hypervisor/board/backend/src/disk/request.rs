//! virtio-blk's configuration and requests (virtio 1.2, section 5.2).

use std::mem::{self, offset_of};

use lostwax_hal::Span;
use lostwax_iobond::data::Function;
use lostwax_virtq::{Chain, Fault, Memory, Queue, RING_FEATURES, feature};
use virtio_bindings::virtio_blk::*;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::port::Offer;
use crate::protocol::Plan;
use crate::volume::{Job, Op};

pub const SECTOR: u64 = 512;
/// What fits a ring of 128 with no indirect table.
const MAX_DATA_SEGMENTS: u32 = 126;
const MAX_CLEARED_SECTORS: u32 = 1 << 21;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    kind: U32,
    reserved: U32,
    sector: U64,
}

const HEADER: u64 = size_of::<Header>() as u64;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Extent {
    sector: U64,
    sectors: U32,
    flags: U32,
}

pub fn offer(plan: &Plan) -> Offer {
    type Config = virtio_blk_config;
    let queues = Function::Disk.queues();
    let mut config = vec![0; size_of::<Config>()];
    let mut put = |at: usize, bytes: &[u8]| config[at..][..bytes.len()].copy_from_slice(bytes);
    put(
        offset_of!(Config, capacity),
        &(plan.volume_bytes / SECTOR).to_le_bytes(),
    );
    put(
        offset_of!(Config, num_queues),
        &(queues as u16).to_le_bytes(),
    );
    put(offset_of!(Config, write_zeroes_may_unmap), &[1]);
    for (at, value) in [
        (offset_of!(Config, seg_max), MAX_DATA_SEGMENTS),
        (offset_of!(Config, blk_size), SECTOR as u32),
        (offset_of!(Config, max_discard_sectors), MAX_CLEARED_SECTORS),
        (offset_of!(Config, max_discard_seg), 1),
        (offset_of!(Config, discard_sector_alignment), 8),
        (
            offset_of!(Config, max_write_zeroes_sectors),
            MAX_CLEARED_SECTORS,
        ),
        (offset_of!(Config, max_write_zeroes_seg), 1),
    ] {
        put(at, &value.to_le_bytes());
    }
    let features = [
        VIRTIO_BLK_F_SEG_MAX,
        VIRTIO_BLK_F_BLK_SIZE,
        VIRTIO_BLK_F_FLUSH,
        VIRTIO_BLK_F_MQ,
        VIRTIO_BLK_F_DISCARD,
        VIRTIO_BLK_F_WRITE_ZEROES,
    ];
    Offer {
        features: features.map(feature).iter().sum::<u64>() | RING_FEATURES,
        configuration: Some(config),
        queues,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Outcome {
    Done = VIRTIO_BLK_S_OK as u8,
    Failed = VIRTIO_BLK_S_IOERR as u8,
    Unsupported = VIRTIO_BLK_S_UNSUPP as u8,
}

/// What it takes to answer a chain.
#[derive(Clone, Copy)]
pub struct Request {
    pub lane: usize,
    head: u16,
    status_address: u64,
    writable: u32,
}

impl Request {
    #[inline]
    pub fn new(lane: usize, chain: &Chain) -> Result<Self, Fault> {
        let writable = chain.writable.len();
        let mut last = chain.writable.range(writable.saturating_sub(1)..writable);
        Ok(Self {
            lane,
            head: chain.head,
            status_address: last.next().ok_or(Fault::Shape)?.address,
            writable: writable as u32,
        })
    }

    /// The length always reaches the status, or IO-Bond would not copy that back.
    #[inline]
    pub fn answer(self, outcome: Outcome, memory: &Memory, queue: &mut Queue) {
        if let Ok(status) = memory.bytes(self.status_address, 1) {
            status.store(0, outcome as u8);
        }
        queue.give_back(self.head, self.writable);
    }
}

/// The disk, as the guest knows it.
pub struct Drive {
    pub bytes: u64,
    pub serial: String,
}

impl Drive {
    pub fn new(plan: &Plan) -> Self {
        Self {
            bytes: plan.volume_bytes / SECTOR * SECTOR,
            serial: plan.serial.clone(),
        }
    }

    /// Makes `job` of a chain that has a status byte, unless it has its outcome already.
    #[inline]
    pub fn parse(&self, chain: &mut Chain, memory: &Memory, job: &mut Job) -> Option<Outcome> {
        let mut header = Header::new_zeroed();
        if chain
            .readable
            .read(memory, 0, header.as_mut_bytes())
            .is_err()
        {
            return Some(Outcome::Failed);
        }
        let (sector, room) = (header.sector.get(), chain.writable.len() - 1);
        let (op, sector, length) = match header.kind.get() {
            VIRTIO_BLK_T_IN => {
                mem::swap(&mut job.data, &mut chain.writable);
                job.skip = 0;
                (Op::Read, sector, room)
            }
            VIRTIO_BLK_T_OUT => {
                mem::swap(&mut job.data, &mut chain.readable);
                job.skip = HEADER;
                (Op::Write, sector, job.data.len() - HEADER)
            }
            VIRTIO_BLK_T_FLUSH => (Op::Flush, 0, 0),
            kind @ (VIRTIO_BLK_T_DISCARD | VIRTIO_BLK_T_WRITE_ZEROES) => {
                match clearing(kind, chain, memory) {
                    Ok(clearing) => clearing,
                    Err(outcome) => return Some(outcome),
                }
            }
            VIRTIO_BLK_T_GET_ID => return Some(self.identify(chain, memory, room)),
            _ => return Some(Outcome::Unsupported),
        };
        let span = Span::new(sector.saturating_mul(SECTOR), length);
        if span.end() > self.bytes || !length.is_multiple_of(SECTOR) {
            return Some(Outcome::Failed);
        }
        (job.op, job.span) = (op, span);
        job.memory.clone_from(memory);
        (length == 0 && op != Op::Flush).then_some(Outcome::Done)
    }

    fn identify(&self, chain: &Chain, memory: &Memory, room: u64) -> Outcome {
        let mut id = self.serial.clone().into_bytes();
        id.resize(room.min(VIRTIO_BLK_ID_BYTES.into()) as usize, 0);
        let written = chain.writable.write(memory, 0, &id);
        written.map_or(Outcome::Failed, |()| Outcome::Done)
    }
}

fn clearing(kind: u32, chain: &Chain, memory: &Memory) -> Result<(Op, u64, u64), Outcome> {
    let mut extent = Extent::new_zeroed();
    let is_one = chain.readable.len() == HEADER + size_of::<Extent>() as u64;
    let read = chain.readable.read(memory, HEADER, extent.as_mut_bytes());
    if !is_one || read.is_err() || extent.sectors.get() > MAX_CLEARED_SECTORS {
        return Err(Outcome::Failed);
    }
    let op = match (kind, extent.flags.get()) {
        (VIRTIO_BLK_T_DISCARD, 0) => Op::Discard,
        (VIRTIO_BLK_T_WRITE_ZEROES, 0) => Op::Zero { may_unmap: false },
        (VIRTIO_BLK_T_WRITE_ZEROES, VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP) => {
            Op::Zero { may_unmap: true }
        }
        _ => return Err(Outcome::Unsupported),
    };
    Ok((
        op,
        extent.sector.get(),
        u64::from(extent.sectors.get()) * SECTOR,
    ))
}
