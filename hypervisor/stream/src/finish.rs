//! From a full map to a disk that stands alone. Every step can be repeated after a power cut.

use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{Datagrams, DiskOp, MAX_ZERO_BYTES, Span};
use lostwax_wire::{Milestone, Reply, Request, Stage, Status, Tag};

use crate::Service;
use crate::commit::{CommitNumber, Committer};
use crate::layout::Layout;
use crate::map::FillMap;

const RETRY_REFUSED: Duration = Duration::from_secs(10);

/// A management port may be taken away as soon as its hypervisor is released.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) enum Phase {
    Filling,
    CommittingMap(CommitNumber),
    /// Reading the copy of the nth table.
    ReadingTable(usize),
    /// Writing it to its home.
    WritingTable(usize, Vec<u8>),
    /// The commit's first flush also makes the tables durable, ahead of the bit that says so.
    CommittingTables(CommitNumber),
    /// The service is to be told at this time.
    Published(Duration),
    Recording(Tag),
    /// This many bytes of the map partition are zero again.
    Releasing(u64),
    FlushingRelease,
    /// The disk needs us no more, but may not be the boot device yet.
    Complete,
    /// We may leave, and the host is finding out whether we can.
    Released,
    /// The farewell follows the last line of the log.
    Parting(Stage),
    SayingFarewell(Tag),
    Dismissed,
}

impl Phase {
    /// Whether the guest must keep off the tables, because they are about to move.
    pub fn is_moving_tables(&self) -> bool {
        matches!(
            self,
            Self::CommittingMap(_)
                | Self::ReadingTable(_)
                | Self::WritingTable(..)
                | Self::CommittingTables(_)
        )
    }

    pub fn is_map_released(&self) -> bool {
        matches!(self, Self::Complete) || self.is_released()
    }

    pub fn is_released(&self) -> bool {
        matches!(self, Self::Released | Self::Parting(_)) || self.is_farewell_sent()
    }

    pub fn is_farewell_sent(&self) -> bool {
        matches!(self, Self::SayingFarewell(_) | Self::Dismissed)
    }

    pub fn bid_farewell(&mut self, stage: Stage) {
        if let Self::Released = self {
            *self = Self::Parting(stage);
        }
    }

    /// Whether polling without pause brings the next step nearer.
    pub fn is_busy(&self) -> bool {
        !matches!(
            self,
            Self::Filling | Self::Published(_) | Self::Complete | Self::Released | Self::Dismissed
        )
    }

    /// The steps up to publication that need no disk operation of their own.
    ///
    /// The tables stay where they are while a guest command is being served from them.
    pub fn advance_on_disk(
        &mut self,
        map: &mut FillMap,
        committer: &mut Committer,
        layout: &Layout,
        serving: bool,
    ) {
        *self = match *self {
            Self::Filling if map.is_published() => Self::Published(Duration::ZERO),
            Self::Filling if map.is_full() => Self::CommittingMap(committer.upcoming()),
            Self::CommittingMap(commit) if committer.require(commit) && !serving => {
                Self::ReadingTable(0)
            }
            Self::ReadingTable(n) if n == layout.tables().len() => {
                map.mark_published();
                Self::CommittingTables(committer.upcoming())
            }
            Self::CommittingTables(commit) if committer.require(commit) => {
                Self::Published(Duration::ZERO)
            }
            _ => return,
        };
    }

    /// The steps that wait for the service.
    pub fn advance_with_service(
        &mut self,
        now: Duration,
        service: &mut Service<impl Datagrams>,
        status: Status,
    ) {
        *self = match *self {
            Self::Published(due) if now >= due => {
                Self::Recording(service.call(Request::Record(Milestone::Complete)))
            }
            Self::Recording(tag) => match service.take_reply(tag) {
                None => return,
                Some(Reply::Done) => Self::Releasing(0),
                Some(other) => {
                    log::warn!("the image service will not record completion: {other:?}");
                    Self::Published(now + RETRY_REFUSED)
                }
            },
            Self::Parting(stage) if service.is_log_sent() => {
                Self::SayingFarewell(service.call(Request::Farewell(Status { stage, ..status })))
            }
            Self::SayingFarewell(tag) if service.take_reply(tag).is_some() => Self::Dismissed,
            Self::Parting(_) | Self::SayingFarewell(_)
                if service.silence() >= FAREWELL_PATIENCE =>
            {
                Self::Dismissed
            }
            _ => return,
        };
    }

    /// The next operation, with its data put in `buffer`. It stays the same until [`Self::done`].
    pub fn next(&self, layout: &Layout, buffer: &mut [u8]) -> Option<DiskOp> {
        match self {
            Self::ReadingTable(n) => Some(DiskOp::Read(layout.lodging(*layout.tables().get(*n)?))),
            Self::WritingTable(n, table) => {
                buffer[..table.len()].copy_from_slice(table);
                Some(DiskOp::Write(layout.home(layout.tables()[*n])))
            }
            Self::Releasing(zeroed) => {
                let partition = layout.map_partition();
                let length = MAX_ZERO_BYTES.min(partition.length - zeroed);
                Some(DiskOp::Zero(Span::new(partition.offset + zeroed, length)))
            }
            Self::FlushingRelease => Some(DiskOp::Flush),
            _ => None,
        }
    }

    /// Goes back to the first write that may have been lost. The map has already done so.
    pub fn flush_failed(&mut self, map: &FillMap) {
        *self = match self {
            _ if self.is_moving_tables() && !map.is_marked_published() => Self::Filling,
            Self::Releasing(_) | Self::FlushingRelease => Self::Releasing(0),
            _ => return,
        };
    }

    pub fn done(&mut self, layout: &Layout, buffer: &[u8]) {
        *self = match *self {
            Self::ReadingTable(n) => {
                let length = layout.home(layout.tables()[n]).length as usize;
                Self::WritingTable(n, buffer[..length].to_vec())
            }
            Self::WritingTable(n, _) => Self::ReadingTable(n + 1),
            Self::Releasing(zeroed) if zeroed + MAX_ZERO_BYTES < layout.map_partition().length => {
                Self::Releasing(zeroed + MAX_ZERO_BYTES)
            }
            Self::Releasing(_) => Self::FlushingRelease,
            Self::FlushingRelease => {
                log::info!("the copy is complete, and the disk can boot alone");
                Self::Complete
            }
            _ => return,
        };
    }
}
