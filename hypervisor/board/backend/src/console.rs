//! The serial console. Its output goes to a scrollback, which outlives back end and daemon alike.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use lostwax_cell::wait::{Signal, Waits};
use lostwax_iobond::Line;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

const KEPT_BYTES: u64 = 256 << 10;
const COUNT_BYTES: u64 = 8;

/// A file with the count of all bytes so far, and then a ring of the latest.
pub struct Scrollback(pub File);

impl Scrollback {
    fn count(&self) -> io::Result<u64> {
        let mut count = [0; COUNT_BYTES as usize];
        match self.0.read_exact_at(&mut count, 0) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
            other => other.map(|()| u64::from_le_bytes(count)),
        }
    }

    fn append(&self, mut bytes: &[u8]) -> io::Result<()> {
        let mut count = self.count()?;
        while !bytes.is_empty() {
            let at = count % KEPT_BYTES;
            let (now, later) = bytes.split_at(bytes.len().min((KEPT_BYTES - at) as usize));
            self.0.write_all_at(now, COUNT_BYTES + at)?;
            (count, bytes) = (count.wrapping_add(now.len() as u64), later);
        }
        self.0.write_all_at(&count.to_le_bytes(), 0)
    }

    /// The next bytes from `position` on, or from the oldest that is kept. It is moved past them.
    pub fn read(&self, position: &mut u64) -> io::Result<Vec<u8>> {
        let count = self.count()?;
        let from = (*position).clamp(count.saturating_sub(KEPT_BYTES), count);
        let at = from % KEPT_BYTES;
        let mut bytes = vec![0; (count - from).min(KEPT_BYTES - at) as usize];
        self.0.read_exact_at(&mut bytes, COUNT_BYTES + at)?;
        *position = from + bytes.len() as u64;
        Ok(bytes)
    }
}

pub(crate) enum Serial {
    Card {
        line: Line,
        interrupt: Signal,
        doorbell: Signal,
    },
    Vm(UnixStream),
    Closed,
}

impl Serial {
    pub fn watch<'a>(&'a self, waits: &mut Waits<'a>) {
        match self {
            Self::Card {
                line, interrupt, ..
            } => {
                waits.signal(interrupt);
                waits.not_if(line.to_base.waiting() > 0);
            }
            Self::Vm(socket) => waits.readable(socket),
            Self::Closed => {}
        }
    }

    /// Takes a bounded amount. With no room for the scrollback, output is lost and the guest goes on.
    pub fn listen(&mut self, scrollback: &Scrollback) {
        let mut buffer = [0; 4096];
        match self {
            Self::Card { line, doorbell, .. } if line.to_base.waiting() > 0 => {
                let bytes = line.to_base.peek(&mut buffer);
                let _unkept = scrollback.append(bytes);
                line.to_base.consume(bytes.len());
                doorbell.raise();
            }
            Self::Vm(socket) => match rustix::net::recv(socket, &mut buffer, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                Ok((0, _)) | Err(_) => *self = Self::Closed,
                Ok((length, _)) => drop(scrollback.append(&buffer[..length])),
            },
            _ => {}
        }
    }

    /// What a guest is too slow to take is dropped, as by a real port.
    pub fn type_in(&self, bytes: &[u8]) {
        match self {
            Self::Card { line, doorbell, .. } => {
                line.to_board.write_all(bytes);
                doorbell.raise();
            }
            Self::Vm(socket) => {
                let _ = rustix::net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            }
            Self::Closed => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_all_that_is_kept_in_order() {
        let file = rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        let scrollback = Scrollback(file.into());
        let said: Vec<u8> = (0..KEPT_BYTES + 1000).map(|n| (n % 251) as u8).collect();
        said.chunks(777)
            .for_each(|it| scrollback.append(it).unwrap());
        let mut position = 0;
        let parts = [(); 3].map(|()| scrollback.read(&mut position).unwrap());
        assert!(parts.concat() == said[1000..]);
        scrollback.append(b"more").unwrap();
        assert_eq!(scrollback.read(&mut position).unwrap(), b"more");
    }
}
