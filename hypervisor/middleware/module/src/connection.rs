//! A byte stream from the guest, which may idle for ever between requests, but not inside one.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

const PATIENCE: Duration = Duration::from_secs(30);
/// Each byte earns this much more, so 256 KiB a second is fast enough for any length.
const PER_BYTE: Duration = Duration::from_nanos(4000);
const BUFFER_BYTES: usize = 64 << 10;

/// Reads are buffered, and writes are not.
pub struct Connection {
    reader: BufReader<Timed>,
    patience: Duration,
}

impl Connection {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        Self::with_patience(stream, PATIENCE)
    }

    pub fn with_patience(stream: UnixStream, patience: Duration) -> io::Result<Self> {
        rustix::fs::fcntl_setfl(&stream, OFlags::empty())?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(patience))?;
        let left = patience;
        let reader = BufReader::with_capacity(BUFFER_BYTES, Timed { stream, left });
        Ok(Self { reader, patience })
    }

    /// Waits for the first byte of a request, and says whether one came before the end.
    ///
    /// Until the next call, a guest that stalls or trickles makes reads and writes fail. So it cannot
    /// hold on to what a request has been lent.
    pub fn has_request(&mut self) -> bool {
        loop {
            self.reader.get_mut().left = self.patience;
            let filled = self.reader.fill_buf().map(|bytes| !bytes.is_empty());
            self.reader.get_mut().left = self.patience;
            match filled.map_err(|error| error.kind()) {
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                filled => return filled.unwrap_or(false),
            }
        }
    }
}

impl Read for Connection {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.reader.read(into)
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.reader.get_mut().time(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Only the time spent waiting for the guest counts against it.
struct Timed {
    stream: UnixStream,
    left: Duration,
}

impl Timed {
    fn time(&mut self, io: impl FnOnce(&mut UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        if self.left.is_zero() {
            return Err(ErrorKind::TimedOut.into());
        }
        let start = Instant::now();
        let moved = io(&mut self.stream)?;
        let earned = PER_BYTE * u32::try_from(moved).unwrap_or(u32::MAX);
        self.left = (self.left + earned).saturating_sub(start.elapsed());
        Ok(moved)
    }
}

impl Read for Timed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.time(|stream| stream.read(into))
    }
}
