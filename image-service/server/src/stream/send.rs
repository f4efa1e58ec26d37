//! Sending a checkpoint to the node that is to resume it.

use std::ops::Range;
use std::sync::Arc;

use lostwax_hal::Part;
use lostwax_migrate::{Offer, Packer, Record, Space};
use lostwax_store::{CheckpointReader, Error, ImageReader, SavedPart};
use lostwax_wire::{CHUNK_BYTES, ChunkIndex, Progress, Step};

use super::{StreamError, Task};
use crate::fleet::Member;

/// A few bytes can tell a node to write zeros for hours. So it is waited for after this much, and
/// no wait comes near the limit for a record.
const ROUND_BYTES: u64 = 256 << 20;

/// How many chunks are read from the store at once.
const READ_AHEAD: usize = 64;

const CHUNK: u64 = CHUNK_BYTES as u64;

pub fn serve(mut task: Task) -> Result<(), StreamError> {
    let greeting = match open(&task) {
        Ok(checkpoint) => offer(&mut task, &checkpoint).map(|()| checkpoint),
        Err(StreamError::Store(outage)) if outage.is_passing() => return Err(outage.into()),
        // Whoever the caller is, this restore cannot succeed.
        Err(error) => {
            task.fail(&error);
            return Ok(());
        }
    };
    task.run(greeting, |task, checkpoint| {
        let id = task.transfer.destination.ok_or(StreamError::Taken)?;
        let sender = Sender {
            destination: task.server.fleet.find(id)?,
            task,
            packer: Packer::default(),
            progress: Progress::default(),
            unsynced: 0,
        };
        sender.run(checkpoint)
    })
}

fn open(task: &Task) -> Result<CheckpointReader, StreamError> {
    let (store, name) = (&task.server.store, task.name()?);
    let checkpoint = store.checkpoint(&name)?;
    // The name may have gone to another instance's since the restore was made.
    let checkpoint = checkpoint.filter(|it| task.transfer.is_restore_of(it));
    Ok(store.read_checkpoint(&checkpoint.ok_or(Error::NoCheckpoint(name))?)?)
}

fn offer(task: &mut Task, checkpoint: &CheckpointReader) -> Result<(), StreamError> {
    let state = &checkpoint.state;
    let offer = Record::Offer(state.format, state.offer.clone());
    task.connection.send(&offer)?;
    task.connection.expect(&Record::Accept)
}

struct Sender<'a, 'b> {
    task: &'a mut Task<'b>,
    destination: Arc<Member>,
    packer: Packer,
    progress: Progress,
    /// What the records since the last `Sync` stand for.
    unsynced: u64,
}

impl Sender<'_, '_> {
    fn run(mut self, checkpoint: CheckpointReader) -> Result<(), StreamError> {
        let state = checkpoint.state;
        let offer = Offer::parse(state.format, &state.offer)?;
        let ram = offer.instance.map(|it| it.ram).unwrap_or_default();
        let memory_bytes = ram.iter().map(|it| it.end - it.start).sum();
        self.progress = Progress {
            step: Step::Disk,
            memory_bytes,
            disk_bytes: offer.disk.bytes,
            remaining_bytes: memory_bytes + offer.disk.bytes,
            rounds: 1,
            ..Progress::default()
        };
        self.copy(Space::Disk, &checkpoint.disk, 0..offer.disk.bytes)?;
        self.progress.step = Step::Memory;
        for range in ram {
            self.copy(Space::Memory, &checkpoint.memory, range)?;
        }

        self.progress.step = Step::Paused;
        self.report();
        let connection = &mut self.task.connection;
        for SavedPart {
            name,
            version,
            bytes,
        } in state.parts
        {
            connection.send(&Record::Part(Part {
                name,
                version,
                bytes,
            }))?;
        }
        connection.send(&Record::End)?;
        connection.expect(&Record::Ready)?;
        let (elapsed_us, progress) = (0, self.progress);
        connection.send(&Record::Go {
            elapsed_us,
            progress,
        })?;
        // The node hangs up once it has its verdict. Until then it could take that for a failure.
        let _ = connection.receive();
        Ok(())
    }

    fn copy(
        &mut self,
        space: Space,
        from: &ImageReader,
        range: Range<u64>,
    ) -> Result<(), StreamError> {
        let overlaps =
            |it: &ChunkIndex| it.offset() < range.end && it.offset() + CHUNK > range.start;
        let filled: Vec<_> = from.filled().filter(overlaps).collect();
        let (store, mut at) = (&self.task.server.store, range.start);
        for window in filled.chunks(READ_AHEAD) {
            let chunks = store.each(window, |&index| from.plain(index))?;
            for (index, plain) in window.iter().zip(chunks) {
                let Some(plain) = plain else { continue };
                let start = index.offset().max(range.start);
                let end = range.end.min(index.offset() + CHUNK);
                self.zeros(space, at..start)?;
                let within = (start - index.offset()) as usize..(end - index.offset()) as usize;
                self.data(space, start, &plain[within])?;
                at = end;
            }
        }
        self.zeros(space, at..range.end)
    }

    fn data(&mut self, space: Space, mut offset: u64, mut bytes: &[u8]) -> Result<(), StreamError> {
        while !bytes.is_empty() {
            let (record, length) = self.packer.pack(space, offset, bytes);
            let sent = self.task.connection.send(&record)?;
            self.count(space, length as u64, sent)?;
            (offset, bytes) = (offset + length as u64, &bytes[length..]);
        }
        Ok(())
    }

    fn zeros(&mut self, space: Space, range: Range<u64>) -> Result<(), StreamError> {
        for offset in range.clone().step_by(ROUND_BYTES as usize) {
            let bytes = ROUND_BYTES.min(range.end - offset);
            let sent = self.task.connection.send(&Record::Zeros {
                space,
                offset,
                bytes,
            })?;
            self.count(space, bytes, sent)?;
        }
        Ok(())
    }

    fn count(&mut self, space: Space, covered: u64, sent: usize) -> Result<(), StreamError> {
        *match space {
            Space::Memory => &mut self.progress.memory_sent_bytes,
            Space::Disk => &mut self.progress.disk_sent_bytes,
        } += sent as u64;
        self.progress.remaining_bytes -= covered;
        self.report();
        self.unsynced += covered;
        if self.unsynced >= ROUND_BYTES {
            self.unsynced = 0;
            self.task.connection.send(&Record::Sync)?;
            self.task.connection.expect(&Record::Synced)?;
        }
        Ok(())
    }

    fn report(&self) {
        self.destination.note(self.task.transfer.id, self.progress);
    }
}
