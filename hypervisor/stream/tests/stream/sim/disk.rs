//! A disk with a volatile write cache, that can fail and lose power.

use std::mem;
use std::task::Poll;

use lostwax_hal::{Disk, DiskError, DiskInfo, DiskOp, MAX_ZERO_BYTES, Span, TRANSFER_BYTES};

use super::medium::{GARBAGE, Medium};
use super::{Act, SECTOR, Trace};

/// Which of the cached writes reach the medium when the power goes.
#[derive(Debug, Clone, Copy)]
pub enum Survivors {
    None,
    All,
    /// The last alone: it overtook the others.
    Newest,
    /// The first half of each.
    Torn,
    /// Of each, by this seed: nothing, all, its start or its end.
    Random(u64),
}

#[derive(Clone)]
struct Cached {
    span: Span,
    /// Zeros have none.
    bytes: Option<Vec<u8>>,
    fua: bool,
}

impl Cached {
    fn apply(&self, medium: &mut Medium, from: u64, to: u64) {
        let offset = self.span.offset + from;
        match &self.bytes {
            Some(bytes) => medium.write(offset, &bytes[from as usize..to as usize]),
            None => medium.zero(Span::new(offset, to - from)),
        }
    }
}

pub struct SimDisk {
    pub info: DiskInfo,
    /// What a read sees.
    pub current: Medium,
    pub available: bool,
    /// The engine's operations that fail. A failed write leaves garbage.
    pub broken: fn(DiskOp) -> bool,
    /// The power fails during the operation after this many more, the guest's included.
    pub fuse: Option<usize>,
    pub has_power: bool,
    pub trace: Trace,
    durable: Medium,
    cache: Vec<Cached>,
    buffer: Vec<u8>,
    /// The engine's operation, and whether it was polled before.
    running: Option<(DiskOp, bool)>,
}

impl SimDisk {
    pub fn new(bytes: u64) -> Self {
        let medium = Medium::garbage(bytes);
        Self {
            info: DiskInfo {
                rotational: false,
                attachment: lostwax_hal::Attachment::Sata { port: 0 },
                serial: "SIM-1".into(),
                model: "Simulated disk".into(),
                wwn: None,
                bytes,
                sector_bytes: SECTOR as u32,
            },
            current: medium.clone(),
            available: true,
            broken: |_| false,
            fuse: None,
            has_power: true,
            trace: Trace::default(),
            durable: medium,
            cache: Vec::new(),
            buffer: vec![0; TRANSFER_BYTES],
            running: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    pub fn write(&mut self, span: Span, bytes: Option<Vec<u8>>, fua: bool) {
        self.burn_fuse();
        let fua = fua && self.has_power;
        let write = Cached { span, bytes, fua };
        write.apply(&mut self.current, 0, span.length);
        self.cache.push(write);
    }

    pub fn flush(&mut self) {
        self.burn_fuse();
        if self.has_power {
            self.settle(Survivors::All);
        }
    }

    /// Changes the medium behind everyone's back.
    pub fn tamper(&mut self, offset: u64, bytes: &[u8]) {
        self.durable.write(offset, bytes);
        self.current.write(offset, bytes);
    }

    /// A sound disk that holds what this one would, if it lost power now.
    pub fn after_power_cut(&self, survivors: Survivors) -> Self {
        let mut disk = Self::new(self.info.bytes);
        (disk.durable, disk.cache) = (self.durable.clone(), self.cache.clone());
        disk.settle(survivors);
        disk.current = disk.durable.clone();
        disk
    }

    fn settle(&mut self, survivors: Survivors) {
        let cache = mem::take(&mut self.cache);
        for (age, write) in (0..cache.len() as u64).rev().zip(cache) {
            let all = write.span.length;
            let (from, to) = match survivors {
                _ if write.fua => (0, all),
                Survivors::All => (0, all),
                Survivors::Newest if age == 0 => (0, all),
                Survivors::None | Survivors::Newest => continue,
                Survivors::Torn => (0, all / SECTOR / 2 * SECTOR),
                Survivors::Random(seed) => {
                    let mut random = fastrand::Rng::with_seed(seed ^ age);
                    let tear = random.u64(..=all / SECTOR) * SECTOR;
                    [(0, 0), (0, all), (0, tear), (tear, all)][random.usize(..4)]
                }
            };
            write.apply(&mut self.durable, from, to);
        }
    }

    fn burn_fuse(&mut self) {
        self.has_power = self.fuse != Some(0);
        self.fuse = self.fuse.map(|left| left.saturating_sub(1));
    }

    fn carry_out(&mut self, op: DiskOp) -> bool {
        let works = !(self.broken)(op);
        match op {
            DiskOp::Write(span) | DiskOp::Zero(span) if !works => {
                self.write(span, Some(vec![GARBAGE; span.length as usize]), false);
            }
            _ if !works => {}
            DiskOp::Read(span) => {
                self.burn_fuse();
                self.buffer[..span.length as usize].copy_from_slice(&self.current.read(span));
            }
            DiskOp::Write(span) => {
                let bytes = self.buffer[..span.length as usize].to_vec();
                self.write(span, Some(bytes), false);
            }
            DiskOp::Zero(span) => self.write(span, None, false),
            DiskOp::Flush => self.flush(),
        }
        works && self.has_power
    }
}

impl Disk for SimDisk {
    fn info(&self) -> &DiskInfo {
        &self.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        assert!(!self.is_busy(), "the buffer is the disk's");
        &mut self.buffer
    }

    fn is_available(&self) -> bool {
        self.available
    }

    fn start(&mut self, op: DiskOp) {
        assert!(!self.is_busy(), "one operation at a time");
        if let DiskOp::Read(span) | DiskOp::Write(span) | DiskOp::Zero(span) = op {
            assert!(
                span.offset % SECTOR == 0 && span.length % SECTOR == 0,
                "{op:?}"
            );
            assert!((1..=MAX_ZERO_BYTES).contains(&span.length), "{op:?}");
            assert!(span.end() <= self.info.bytes, "{op:?}");
        }
        self.trace.borrow_mut().push(Act::Disk(op));
        self.running = Some((op, false));
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        let (op, polled) = self.running.take().expect("an operation to poll");
        if !polled {
            self.running = Some((op, true));
            return Poll::Pending;
        }
        Poll::Ready(match self.has_power && self.carry_out(op) {
            true => Ok(()),
            false => Err(DiskError::Device(0x51)),
        })
    }
}
