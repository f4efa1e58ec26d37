//! An operation of our own, as commands on our queue pair.

use core::cell::LazyCell;
use core::iter;

use lostwax_hal::{
    DiskError, DiskOp, DmaBuffer, PAGE_BYTES, Pool, Registers, Span, TRANSFER_BYTES,
};

use super::command::{Command, io};
use super::identify::Namespace;
use super::pair::Pair;
use super::regs::Controller;

const PAGES: usize = TRANSFER_BYTES / PAGE_BYTES;

// After the transfer buffer: a page of zeros, a sector for the trial, and a list of `PAGES` pages
// for each of the buffer and the zeros.
const ZEROS: usize = TRANSFER_BYTES;
const SAMPLE: usize = ZEROS + PAGE_BYTES;
const BUFFER_LIST: usize = SAMPLE + PAGE_BYTES;
const ZEROS_LIST: usize = BUFFER_LIST + PAGES * size_of::<u64>();
const BYTES: usize = BUFFER_LIST + PAGE_BYTES;

const MARK: u8 = 0xFF;

/// A shorter span is cheap to write, and may be a guest's, where a power cut must not leave a mark.
const SHORTEST_TRIAL: u64 = 128 << 10;

/// Some disks complete a Write Zeroes and do nothing.
#[derive(Clone, Copy)]
pub enum WriteZeroes {
    Untried,
    Works,
    Unusable,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Read,
    Write,
    Flush,
    WriteZeroes,
    WriteOurZeros,
    /// The trial marks the last sector first, or a blank disk would pass it whatever it did.
    Mark,
    TryWriteZeroes,
    ReadMark,
}

struct Job {
    span: Span,
    step: Step,
    /// How many of the step's commands have been submitted.
    submitted: u64,
    error: Option<DiskError>,
}

pub struct Worker {
    pub pair: Pair,
    namespace: Namespace,
    write_zeroes: WriteZeroes,
    memory: LazyCell<DmaBuffer>,
    job: Option<Job>,
    pub result: Option<Result<(), DiskError>>,
}

impl Worker {
    pub fn new(pair: Pair, namespace: Namespace, write_zeroes: WriteZeroes) -> Self {
        Self {
            pair,
            namespace,
            write_zeroes,
            memory: LazyCell::new(allocate),
            job: None,
            result: None,
        }
    }

    pub fn buffer(&mut self) -> &mut [u8] {
        self.memory.bytes(0, TRANSFER_BYTES)
    }

    pub fn has_job(&self) -> bool {
        self.job.is_some()
    }

    pub fn start(&mut self, op: DiskOp) {
        let (step, span) = match (op, self.write_zeroes) {
            (DiskOp::Flush, _) => (Step::Flush, Span::new(0, 0)),
            (DiskOp::Read(span), _) => (Step::Read, span),
            (DiskOp::Write(span), _) => (Step::Write, span),
            (DiskOp::Zero(span), WriteZeroes::Works) => (Step::WriteZeroes, span),
            (DiskOp::Zero(span), WriteZeroes::Untried) if span.length >= SHORTEST_TRIAL => {
                (Step::Mark, span)
            }
            (DiskOp::Zero(span), _) => (Step::WriteOurZeros, span),
        };
        let fits = span.length <= TRANSFER_BYTES as u64 || matches!(op, DiskOp::Zero(_));
        assert!(fits, "a transfer longer than its buffer");
        self.begin(step, span);
    }

    /// A reset has taken the commands in flight. They are issued again on the next queue pair.
    pub fn interrupt(&mut self) {
        self.pair.forget();
        if let Some(job) = self.job.take() {
            self.begin(job.step, job.span);
        }
    }

    /// None of the job's commands may be in the controller.
    pub fn fail(&mut self, error: DiskError) {
        if self.job.take().is_some() {
            self.result = Some(Err(error));
        }
    }

    pub fn recall(&mut self) -> bool {
        self.pair.is_idle() && self.job.take().is_some()
    }

    /// Takes in the completions, and says whether there were any.
    pub fn reap(&mut self, controller: &Controller<impl Registers>) -> bool {
        let (Some(job), mut any) = (&mut self.job, false) else {
            return false;
        };
        self.pair.reap(controller, |entry| {
            any = true;
            let error = entry.outcome().err();
            job.error = job.error.or(error.map(|it| DiskError::Device(it.into())));
        });
        if self.pair.is_idle()
            && !self.has_commands()
            && let Some(job) = self.job.take()
        {
            self.end_step(job);
        }
        any
    }

    pub fn has_commands(&self) -> bool {
        let next = |job: &Job| command(job, self.namespace, &self.memory);
        self.job.as_ref().and_then(next).is_some()
    }

    pub fn submit(&mut self, controller: &Controller<impl Registers>) {
        let Some(job) = &mut self.job else {
            return;
        };
        let commands = iter::from_fn(|| {
            command(job, self.namespace, &self.memory).inspect(|_| job.submitted += 1)
        });
        self.pair.submit(controller, commands);
    }

    fn begin(&mut self, step: Step, span: Span) {
        if let Step::Mark | Step::ReadMark = step {
            self.sample().fill(MARK);
        }
        self.job = Some(Job {
            span,
            step,
            submitted: 0,
            error: None,
        });
    }

    fn end_step(&mut self, job: Job) {
        let next = match (job.step, job.error) {
            (Step::Mark, None) => Step::TryWriteZeroes,
            (Step::TryWriteZeroes, None) => Step::ReadMark,
            (Step::ReadMark, None) if self.sample().iter().all(|&byte| byte == 0) => {
                self.write_zeroes = WriteZeroes::Works;
                return self.result = Some(Ok(()));
            }
            (Step::ReadMark, None) | (Step::TryWriteZeroes, Some(_)) => {
                log::warn!("the disk's Write Zeroes does not work, so holes are written in full");
                self.write_zeroes = WriteZeroes::Unusable;
                Step::WriteOurZeros
            }
            // The disk may have a limit for it that the trial did not reach.
            (Step::WriteZeroes, Some(_)) => Step::WriteOurZeros,
            (_, error) => return self.result = Some(error.map_or(Ok(()), Err)),
        };
        self.begin(next, job.span);
    }

    fn sample(&mut self) -> &mut [u8] {
        self.memory
            .bytes(SAMPLE, self.namespace.sector_bytes as usize)
    }
}

fn allocate() -> DmaBuffer {
    let mut memory = DmaBuffer::in_pool(Pool::Disk, BYTES);
    for page in 0..PAGES {
        let entry = page * size_of::<u64>();
        memory.store(BUFFER_LIST + entry, memory.address(page * PAGE_BYTES).0);
        memory.store(ZEROS_LIST + entry, memory.address(ZEROS).0);
    }
    memory
}

/// The step's next command, if it has one left.
fn command(job: &Job, namespace: Namespace, memory: &DmaBuffer) -> Option<Command> {
    let sector = namespace.sector_bytes;
    let span = match job.step {
        _ if job.error.is_some() => return None,
        Step::Flush => return (job.submitted == 0).then(|| Command::flush(namespace.id)),
        Step::Mark | Step::ReadMark => Span::new(job.span.end() - sector, sector),
        _ => job.span,
    };
    // Write Zeroes has no data, but many disks hold it to the same limit.
    let longest = namespace.max_transfer_bytes.min(TRANSFER_BYTES as u64);
    let done = job.submitted * longest;
    let length = span.length.saturating_sub(done).min(longest);
    if length == 0 {
        return None;
    }
    let (first, count) = ((span.offset + done) / sector, (length / sector) as u32);
    let command = |opcode| Command::transfer(opcode, namespace.id, first, count);
    let with_data = |opcode, first: usize, second: usize, list: usize| {
        let rest = match (length as usize).div_ceil(PAGE_BYTES) {
            1 => return command(opcode).with_page(memory.address(first)),
            2 => second,
            _ => list,
        };
        command(opcode).with_pages(memory.address(first), memory.address(rest))
    };
    let in_buffer = |opcode| {
        let (first, second) = (done as usize, done as usize + PAGE_BYTES);
        let list = BUFFER_LIST + second / PAGE_BYTES * size_of::<u64>();
        with_data(opcode, first, second, list)
    };
    Some(match job.step {
        Step::Read => in_buffer(io::READ),
        Step::Write => in_buffer(io::WRITE),
        Step::WriteOurZeros => with_data(io::WRITE, ZEROS, ZEROS, ZEROS_LIST),
        Step::Mark => command(io::WRITE).with_page(memory.address(SAMPLE)),
        Step::ReadMark => command(io::READ).with_page(memory.address(SAMPLE)),
        _ => command(io::WRITE_ZEROES),
    })
}
