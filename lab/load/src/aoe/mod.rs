//! An ATA-over-Ethernet initiator that lets a target go as fast as it can.
//!
//! It keeps as many reads in flight as the target has buffers, each of the most sectors that the
//! target allows. It polls without sleeping, so that the target never spends time waking it.

mod frame;
mod port;

use std::ops::Range;
use std::time::{Duration, Instant};

use zerocopy::IntoBytes;

use crate::{Error, Reference};
use frame::{Ata, Config, SECTOR_BYTES};
use port::Port;

/// After this long with no answer, all that is in flight is sent again.
const TIMEOUT: Duration = Duration::from_millis(40);
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Initiator {
    port: Port,
    target: Config,
    /// How many requests were sent again.
    pub repeats: u64,
}

#[derive(Clone, Copy)]
struct Flight {
    request: Ata,
    offset: u64,
    bytes: u64,
}

impl Initiator {
    /// Finds the first target that answers on this interface.
    pub fn discover(interface: &str) -> Result<Self, Error> {
        let mut port = Port::open(interface)?;
        let query = Config::query(port.address);
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            port.send([query.as_bytes()].into_iter())?;
            std::thread::sleep(TIMEOUT);
            let answer = port.receive()?.find_map(Config::answer);
            if let Some(target) = answer {
                return Ok(Self {
                    port,
                    target,
                    repeats: 0,
                });
            }
        }
        Err(Error::Silence(PATIENCE))
    }

    pub fn window(&self) -> u16 {
        let room = u16::try_from(self.port.backlog).unwrap_or(u16::MAX);
        self.target.buffer_count.get().min(room).max(1)
    }

    pub fn sectors(&self) -> u8 {
        match self.target.sector_count {
            0 => 2,
            sectors => sectors,
        }
    }

    /// Reads whole sectors, and compares them with the reference.
    pub fn read(&mut self, span: Range<u64>, reference: &Reference) -> Result<(), Error> {
        let most = u64::from(self.sectors()) * SECTOR_BYTES;
        let mut offsets = span.clone().step_by(most as usize);
        // A tag's low half is its slot. The high half tells a late answer from the slot's next.
        let mut slots: Vec<Option<Flight>> = vec![None; self.window().into()];
        let mut free: Vec<u32> = (0..self.window().into()).collect();
        let mut due = Vec::new();
        let (mut heard, mut repeated) = (Instant::now(), Instant::now());
        loop {
            while let Some(&last_tag) = free.last()
                && let Some(offset) = offsets.next()
            {
                free.pop();
                let (tag, bytes) = (last_tag.wrapping_add(1 << 16), most.min(span.end - offset));
                let (lba, sectors) = (offset / SECTOR_BYTES, (bytes / SECTOR_BYTES) as u8);
                let request = self.target.read(self.port.address, tag, lba, sectors);
                slots[slot_of(tag)] = Some(Flight {
                    request,
                    offset,
                    bytes,
                });
                due.push(request);
            }
            if free.len() == slots.len() {
                return Ok(());
            }
            self.port.send(due.iter().map(Ata::as_bytes))?;
            due.clear();

            for (answer, data) in self.port.receive()?.filter_map(Ata::answer) {
                let tag = answer.header.tag;
                let slot = slots.get_mut(slot_of(tag.get()));
                if let Some(flight) = slot.and_then(|it| it.take_if(|it| it.has(tag.get()))) {
                    flight.check(answer, data, reference)?;
                    free.push(tag.get());
                    heard = Instant::now();
                }
            }
            if heard.elapsed() >= PATIENCE {
                return Err(Error::Silence(PATIENCE));
            }
            if heard.max(repeated).elapsed() >= TIMEOUT {
                due.extend(slots.iter().flatten().map(|flight| flight.request));
                self.repeats += due.len() as u64;
                repeated = Instant::now();
            }
        }
    }
}

fn slot_of(tag: u32) -> usize {
    (tag as u16).into()
}

impl Flight {
    fn has(&self, tag: u32) -> bool {
        self.request.header.tag == tag
    }

    fn check(&self, answer: &Ata, data: &[u8], reference: &Reference) -> Result<(), Error> {
        if answer.has_failed() || data.len() as u64 != self.bytes {
            return Err(Error::Refused(format!("the read at {}", self.offset)));
        }
        reference.check(self.offset, data)
    }
}
