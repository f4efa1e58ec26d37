//! What the guest asks of its disk. Each slot has a buffer and a lane of the disk to itself.

use fastrand::Rng;

use crate::medium::GARBAGE;
use crate::pattern;
use crate::ram::Ram;

pub const SLOTS: u8 = 8;
pub const DISK_BYTES: u64 = SLOTS as u64 * LANE_BYTES;
const LANE_BYTES: u64 = 0x3000;

/// Where a driver has a disk identify itself. The slots' buffers follow.
pub const IDENTITY: u64 = 0x7000;
const BUFFERS: u64 = 0x8000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    Trim,
    Flush,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub kind: Kind,
    pub lba: u64,
    pub sectors: u16,
    pub buffer: u64,
}

impl Job {
    pub fn bytes(&self) -> usize {
        512 * usize::from(self.sectors)
    }
}

pub struct Work {
    /// Whether the guest asks for nothing new.
    pub is_idle: bool,
    /// The driver is to have its disk identify itself, which the gate is not asked about.
    pub wants_identity: bool,
    /// The driver is to reset the controller and start it again, if it knows how.
    pub wants_reset: bool,
    /// What the driver sets the write cache to when it starts.
    pub caching: bool,
    pub completed: usize,
    /// The disk, with all writes that were issued.
    pub expected: Vec<u8>,
    pub random: Rng,
    jobs: [Option<Job>; SLOTS as usize],
}

impl Work {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            is_idle: false,
            wants_identity: false,
            wants_reset: false,
            caching: random.bool(),
            completed: 0,
            expected: vec![GARBAGE; DISK_BYTES as usize],
            random,
            jobs: [None; _],
        }
    }

    /// A bit for each slot that has a job.
    pub fn busy(&self) -> u32 {
        let slots = self.jobs.iter().enumerate();
        slots.map(|(n, job)| u32::from(job.is_some()) << n).sum()
    }

    /// Fills a free slot's buffer, unless the job is a trim, whose list is the driver's to make.
    pub(super) fn begin(&mut self, ram: &Ram, kinds: &[Kind]) -> Option<(u8, Job)> {
        let slot = self.random.u8(..SLOTS);
        if self.is_idle || self.jobs[usize::from(slot)].is_some() {
            return None;
        }
        let (lane, sectors) = (u64::from(slot) * LANE_BYTES, self.random.u64(1..=24));
        let job = Job {
            kind: *self.random.choice(kinds)?,
            lba: lane / 512 + self.random.u64(..=24 - sectors),
            sectors: sectors as u16,
            buffer: BUFFERS + lane,
        };
        let data = pattern(self.random.u64(..), job.bytes());
        ram.put(job.buffer, &data);
        let expected = &mut self.expected[512 * job.lba as usize..][..job.bytes()];
        match job.kind {
            Kind::Write => expected.copy_from_slice(&data),
            Kind::Trim => expected.fill(0),
            Kind::Read | Kind::Flush => {}
        }
        self.jobs[usize::from(slot)] = Some(job);
        Some((slot, job))
    }

    pub(super) fn end(&mut self, ram: &Ram, slot: u8) {
        let job = self.jobs[usize::from(slot)].take().expect("a job to end");
        let expected = &self.expected[512 * job.lba as usize..][..job.bytes()];
        let is_right = job.kind != Kind::Read || ram.get(job.buffer, job.bytes()) == expected;
        assert!(is_right, "a read of the wrong bytes");
        self.completed += 1;
    }
}
