//! Requests, answered in order. Those that wait behind one have their chunks fetched meanwhile.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use lostwax_wire::ChunkIndex;
use zerocopy::FromBytes;

use super::bits::{
    CommandFlags, REQUEST_MAGIC, Request, STATE_HOLE, STATE_ZERO, cmd, errno, reply_type,
};
use super::handshake::Terms;
use super::reply::Reply;
use super::{ALLOCATION_CONTEXT, MAX_REQUEST_BYTES, discard, violation};
use crate::export::disk::{CHUNK, Disk, Fault, Piece, by_chunk};
use crate::export::meters::Meters;
use crate::export::read_ahead::Pattern;

/// The most chunks that a connection holds at once, whatever the size of its requests.
pub const BATCH_CHUNKS: usize = 8;

/// For one block status reply. The client asks again for the rest.
const MAX_EXTENTS: usize = 4096;

/// How far into the waiting requests to look.
const LOOK_AHEAD_BYTES: u64 = 32 * CHUNK;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);

enum Failure {
    /// The client is told, and may go on.
    Refused(u32, &'static str),
    Unreadable(Fault),
    /// The connection cannot go on.
    Broken(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Unreadable(fault)
    }
}

pub struct Session<'a, D> {
    pub terms: Terms<D>,
    pub meters: &'a Meters,
    /// How long a read waits for a store that is away, before it fails.
    pub patience: Duration,
}

impl<D: Disk> Session<'_, D> {
    /// Until the client leaves.
    pub fn serve(&self, input: impl Read, mut output: impl Write) -> io::Result<()> {
        let mut input = BufReader::new(input);
        let mut pattern = Pattern::default();
        while !input.fill_buf()?.is_empty() {
            let request = Request::read_from_io(&mut input)?;
            if request.magic != REQUEST_MAGIC {
                return Err(violation("a request without its magic number"));
            }
            match request.command.get() {
                cmd::DISC => break,
                cmd::WRITE => discard(&mut input, request.length.get())?,
                cmd::READ => self.look_ahead(&mut pattern, &request, input.buffer()),
                _ => {}
            }
            self.meters.requests.increment(1);
            let mut reply = Reply::new(&mut output, request.cookie);
            match self.answer(&request, &mut reply) {
                Ok(()) => {}
                Err(Failure::Refused(error, why)) => self.fail(&mut reply, error, why),
                Err(Failure::Unreadable(fault)) => {
                    let error = match fault {
                        Fault::Damaged | Fault::Outage => errno::EIO,
                        Fault::Withdrawn => errno::ESHUTDOWN,
                    };
                    self.meters.count(fault);
                    self.fail(&mut reply, error, &fault.to_string());
                }
                Err(Failure::Broken(error)) => return Err(error),
            }
            self.send(&mut reply)?;
        }
        Ok(())
    }

    fn look_ahead(&self, pattern: &mut Pattern, request: &Request, waiting: &[u8]) {
        let waiting = waiting.chunks_exact(size_of::<Request>());
        let waiting = waiting.flat_map(Request::read_from_bytes);
        let mut budget = LOOK_AHEAD_BYTES;
        for request in [*request].into_iter().chain(waiting) {
            match self.range(&request) {
                Ok(range) if request.command == cmd::READ && budget > 0 => {
                    budget = budget.saturating_sub(CHUNK.max(range.end - range.start));
                    self.terms.disk.expect(range);
                }
                _ => break,
            }
        }
        if let Ok(range) = self.range(request) {
            self.terms.disk.expect(pattern.after(range));
        }
    }

    fn answer(&self, request: &Request, reply: &mut Reply<'_, impl Write>) -> Result<(), Failure> {
        let command = request.command.get();
        if matches!(command, cmd::WRITE | cmd::WRITE_ZEROES | cmd::TRIM) {
            self.meters.refused_writes.increment(1);
            return Err(Failure::Refused(errno::EPERM, "the export is read-only"));
        }
        let invalid = |why| Failure::Refused(errno::EINVAL, why);
        let flags = CommandFlags::from_bits(request.flags.get());
        let flags = flags.ok_or(invalid("the request has unknown flags"))?;
        let range = self.range(request)?;
        let structured = self.terms.structured;
        match command {
            cmd::READ | cmd::CACHE if request.length.get() > MAX_REQUEST_BYTES => {
                return Err(invalid("the request is longer than the maximum block size"));
            }
            cmd::READ if structured && range.is_empty() => reply.last(reply_type::NONE, &[]),
            cmd::READ if structured && !flags.contains(CommandFlags::DF) => {
                self.read_sparse(range, reply)?;
            }
            cmd::READ => self.read_whole(range, reply)?,
            cmd::CACHE => {
                self.check(range)?;
                reply.simple(0);
            }
            cmd::FLUSH => reply.simple(0),
            cmd::BLOCK_STATUS if self.terms.allocation && !range.is_empty() => {
                let one = flags.contains(CommandFlags::REQ_ONE);
                let status = self.status(range, if one { 1 } else { MAX_EXTENTS });
                reply.last(reply_type::BLOCK_STATUS, &status);
            }
            cmd::BLOCK_STATUS => return Err(invalid("select base:allocation, and give a length")),
            _ => return Err(invalid("the server lacks this command")),
        }
        Ok(())
    }

    fn range(&self, request: &Request) -> Result<Range<u64>, Failure> {
        let start = request.offset.get();
        match start.checked_add(request.length.get().into()) {
            Some(end) if end <= self.terms.disk.size() => Ok(start..end),
            _ => Err(Failure::Refused(errno::EINVAL, "past the image's end")),
        }
    }

    /// As runs of data and of holes. An error may follow any of them.
    fn read_sparse(
        &self,
        range: Range<u64>,
        reply: &mut Reply<'_, impl Write>,
    ) -> Result<(), Failure> {
        let mut rest = range.clone();
        while !rest.is_empty() {
            self.send(reply)?;
            let mut batch = self.batch(&mut rest)?;
            while let Some(hole) = batch.first().map(Piece::is_hole) {
                let alike = batch.iter().take_while(|it| it.is_hole() == hole).count();
                let span = batch[0].range.start..batch[alike - 1].range.end;
                let (done, run) = (span.end == range.end, batch.drain(..alike));
                if hole {
                    reply.hole(span, done);
                } else {
                    reply.data(span, done);
                    reply.content(run);
                }
            }
        }
        Ok(())
    }

    /// In one piece, whose header promises all of it. So what is too long to hold is read twice.
    fn read_whole(
        &self,
        range: Range<u64>,
        reply: &mut Reply<'_, impl Write>,
    ) -> Result<(), Failure> {
        let mut rest = range.clone();
        let first = self.batch(&mut rest)?;
        self.check(rest.clone())?;
        match self.terms.structured {
            true => reply.data(range, true),
            false => reply.simple(0),
        }
        reply.content(first);
        while !rest.is_empty() {
            self.send(reply)?;
            let batch = self.batch(&mut rest);
            let batch = batch.inspect_err(|fault| self.meters.count(*fault));
            reply.content(batch.map_err(io::Error::other)?);
        }
        Ok(())
    }

    fn check(&self, mut range: Range<u64>) -> Result<(), Fault> {
        while !range.is_empty() {
            self.batch(&mut range)?;
        }
        Ok(())
    }

    /// Reads the start of `rest`, and takes that off it.
    fn batch(&self, rest: &mut Range<u64>) -> Result<Vec<Piece>, Fault> {
        let ranges = by_chunk(rest.clone()).take(BATCH_CHUNKS);
        rest.start = ranges.clone().last().map_or(rest.end, |last| last.end);
        self.terms.disk.expect(rest.clone());
        ranges.map(|range| self.piece(range)).collect()
    }

    fn piece(&self, range: Range<u64>) -> Result<Piece, Fault> {
        let (began, mut pause) = (Instant::now(), FIRST_RETRY);
        loop {
            match Piece::read(&*self.terms.disk, range.clone()) {
                Err(Fault::Outage) if began.elapsed() < self.patience => thread::sleep(pause),
                outcome => return outcome,
            }
            pause = LAST_RETRY.min(pause * 2);
        }
    }

    /// The context, then the length and state of each extent.
    fn status(&self, range: Range<u64>, most: usize) -> Vec<u8> {
        let mut extents: Vec<[u32; 2]> = Vec::new();
        for Range { start, end } in by_chunk(range) {
            let hole = self.terms.disk.is_hole(ChunkIndex::containing(start));
            let state = if hole { STATE_HOLE | STATE_ZERO } else { 0 };
            let (length, full) = ((end - start) as u32, extents.len() == most);
            match extents.last_mut() {
                Some([so_far, same]) if *same == state => *so_far += length,
                _ if full => break,
                _ => extents.push([length, state]),
            }
        }
        let words = [ALLOCATION_CONTEXT].into_iter().chain(extents.concat());
        words.flat_map(u32::to_be_bytes).collect()
    }

    fn fail(&self, reply: &mut Reply<'_, impl Write>, error: u32, why: &str) {
        match self.terms.structured {
            true => reply.error(error, why),
            false => reply.simple(error),
        }
    }

    fn send(&self, reply: &mut Reply<'_, impl Write>) -> io::Result<()> {
        let sent = reply.send()?;
        self.meters.sent_bytes.increment(sent as u64);
        Ok(())
    }
}
