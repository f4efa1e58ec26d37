//! Taking in a checkpoint or a snapshot.
//!
//! Later rounds replace what earlier ones sent, so it all goes to local files first. The node is
//! let go before anything is hashed or uploaded.

use std::ops::Range;

use lostwax_hal::{MAX_PART_BYTES, PAGE_BYTES, Part};
use lostwax_migrate::{BLOCK_BYTES, Cover, Offer, Record, Space};
use lostwax_store::{
    Capture, Deployment, Error, MAX_IMAGE_BYTES, MAX_SCRATCH_BYTES, Outcome, SavedPart, SavedState,
    Scratch, Size, TransferKind, TransferPhase,
};

use super::{StreamError, Task};

/// The limit for the state of all CPUs and devices together.
const MAX_STATE_BYTES: usize = 64 << 20;
const SECTOR_SIZES: [u32; 2] = [512, 4096];

/// The memory or the disk.
struct Region {
    cover: Cover,
    scratch: Scratch,
}

struct Regions {
    memory: Region,
    disk: Region,
}

impl Regions {
    fn of(&mut self, space: Space) -> &mut Region {
        match space {
            Space::Memory => &mut self.memory,
            Space::Disk => &mut self.disk,
        }
    }
}

impl Region {
    fn admit(&mut self, offset: u64, bytes: u64) -> Result<Range<u64>, StreamError> {
        let stray = "data outside what it offered, or not in whole pages or sectors";
        let admitted = self.cover.add(offset, bytes);
        admitted.map_err(|_| StreamError::Nonsense(stray))
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StreamError> {
        self.admit(offset, bytes.len() as u64)?;
        if self.scratch.data_bytes() > MAX_IMAGE_BYTES {
            let limit = Size(MAX_IMAGE_BYTES);
            return Err(StreamError::TooLarge("the instance's data", limit));
        }
        Ok(self.scratch.write(offset, bytes)?)
    }
}

pub fn serve(mut task: Task) -> Result<(), StreamError> {
    let greeting = task.connection.receive().and_then(|record| match record {
        Record::Offer(format, offer) => Ok(SavedState {
            format,
            offer,
            parts: Vec::new(),
        }),
        _ => Err(StreamError::Nonsense("no offer")),
    });
    task.run(greeting, |task, state| {
        let (store, name) = (&task.server.store, task.name()?);
        let id = task.transfer.source.ok_or(StreamError::Taken)?;
        let source = store.deployment(id)?.ok_or(Error::NoDeployment(id))?;
        let offer = Offer::parse(state.format, &state.offer)?;
        check(&offer, task.transfer.kind, &source)?;
        let capture = take_all(task, &offer, state)?;

        // What was cancelled meanwhile must leave nothing under the name.
        if offer.instance.is_some() {
            store.save_checkpoint(&name, &source, capture)?;
            if !task.end(&Outcome::Stored) {
                store.remove_checkpoint(&name).inspect_err(left_behind)?;
            }
        } else {
            let owner = task.transfer.owner.clone();
            let imported = store.save_snapshot(&name, owner, capture.disk, &offer.disk)?;
            if !task.end(&Outcome::Stored) && imported.is_new {
                store.remove_image(&name).inspect_err(left_behind)?;
            }
        }
        Ok(())
    })
}

fn left_behind(error: &Error) {
    tracing::error!("what a cancelled transfer had stored is still there: {error}");
}

fn ensure(is_sound: bool, or_it_sent: &'static str) -> Result<(), StreamError> {
    is_sound
        .then_some(())
        .ok_or(StreamError::Nonsense(or_it_sent))
}

fn check(offer: &Offer, kind: TransferKind, source: &Deployment) -> Result<(), StreamError> {
    let is_wanted = offer.instance.is_some() == (kind == TransferKind::Checkpoint);
    ensure(is_wanted, "an offer for another kind of transfer")?;

    let (disk, bound) = (&offer.disk, source.lifecycle.binding());
    let is_disk = SECTOR_SIZES.contains(&disk.sector_bytes)
        && disk.bytes.is_multiple_of(disk.sector_bytes.into())
        && bound.is_none_or(|it| it.disk.bytes == disk.bytes);
    ensure(is_disk, "an offer of a disk that is not its own")?;

    let ram = offer.instance.iter().flat_map(|instance| &instance.ram);
    let bounds: Vec<_> = ram.flat_map(|range| [range.start, range.end]).collect();
    let is_paged = bounds.iter().all(|at| at.is_multiple_of(PAGE_BYTES as u64));
    ensure(is_paged && bounds.is_sorted(), "an impossible memory map")?;

    let limit = Size(MAX_SCRATCH_BYTES);
    match (disk.bytes, bounds.last().copied().unwrap_or(0)) {
        (MAX_SCRATCH_BYTES.., _) => Err(StreamError::TooLarge("the disk", limit)),
        (_, MAX_SCRATCH_BYTES..) => Err(StreamError::TooLarge("the memory", limit)),
        _ => Ok(()),
    }
}

fn take_all(task: &mut Task, offer: &Offer, mut state: SavedState) -> Result<Capture, StreamError> {
    let region = |ranges, alignment| {
        let (cover, scratch) = (Cover::new(ranges, alignment), task.server.store.scratch());
        scratch.map(|scratch| Region { cover, scratch })
    };
    let (ram, parts) = match &offer.instance {
        Some(instance) => (instance.ram.clone(), instance.parts.len()),
        None => (Vec::new(), 0),
    };
    let whole = 0..offer.disk.bytes;
    let mut regions = Regions {
        memory: region(ram.clone(), PAGE_BYTES as u64)?,
        disk: region(vec![whole], offer.disk.sector_bytes.into())?,
    };
    let (mut buffer, mut room) = (vec![0; BLOCK_BYTES], MAX_STATE_BYTES);
    task.connection.send(&Record::Accept)?;
    loop {
        match task.connection.receive()? {
            Record::Data(block) => {
                let bytes = block.unpack(&mut buffer)?;
                regions.of(block.space).write(block.offset, bytes)?;
            }
            Record::Zeros {
                space,
                offset,
                bytes,
            } => {
                let region = regions.of(space);
                let range = region.admit(offset, bytes)?;
                region.scratch.zero(range)?;
            }
            Record::Sync => drop(task.connection.send(&Record::Synced)?),
            Record::Part(part) if state.parts.len() < parts => {
                state.parts.push(admit_part(part, &mut room)?);
            }
            Record::End => break,
            _ => return Err(StreamError::Nonsense("a record out of turn")),
        }
    }
    let Regions { memory, disk } = regions;
    let is_whole = memory.cover.is_whole() && disk.cover.is_whole();
    ensure(is_whole, "only some of its memory or disk")?;
    // Fewer than were offered are in order: a CPU that the OS never started has none.
    let has_state = parts == 0 || !state.parts.is_empty();
    ensure(has_state, "no state of its CPUs and devices")?;
    // First, so that the node is not given its errand again, and may be powered off.
    task.advance(TransferPhase::Storing)?;
    task.connection.send(&Record::Ready)?;
    Ok(Capture {
        memory_bytes: ram.iter().map(|it| it.end - it.start).sum(),
        memory_end: ram.last().map_or(0, |last| last.end),
        memory: memory.scratch,
        disk: disk.scratch,
        disk_bytes: offer.disk.bytes,
        state,
    })
}

fn admit_part(
    Part {
        name,
        version,
        bytes,
    }: Part,
    room: &mut usize,
) -> Result<SavedPart, StreamError> {
    let left = room.checked_sub(name.len() + bytes.len());
    let too_large = StreamError::TooLarge("the devices' state", Size(MAX_STATE_BYTES as u64));
    *room = left.ok_or(too_large)?;
    match bytes.len() {
        0..=MAX_PART_BYTES => Ok(SavedPart {
            name,
            version,
            bytes,
        }),
        _ => Err(StreamError::Nonsense("a part that is too long")),
    }
}
