//! A line of the card, wired to a socket of the machine.

use std::os::unix::net::UnixStream;

use lostwax_cell::wait::Waits;
use lostwax_iobond::Line;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

pub struct Relay {
    line: Line,
    socket: Option<UnixStream>,
}

impl Relay {
    pub fn new(line: Line) -> Self {
        Self { line, socket: None }
    }

    pub fn wire(&mut self, socket: Option<UnixStream>) {
        self.socket = socket;
    }

    /// Says whether the base has something new.
    pub fn pump(&mut self) -> bool {
        let (Some(socket), line) = (&self.socket, &self.line) else {
            return false;
        };
        let mut buffer = [0; 16 << 10];
        let typed = line.to_board.peek(&mut buffer);
        if !typed.is_empty() {
            let sent = rustix::net::send(socket, typed, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            line.to_board.consume(sent.unwrap_or(0));
        }
        let room = line.to_base.room().min(buffer.len());
        match (room > 0)
            .then(|| rustix::net::recv(socket, &mut buffer[..room], RecvFlags::DONTWAIT))
        {
            None | Some(Err(Errno::AGAIN | Errno::INTR)) => false,
            Some(Ok((0, _)) | Err(_)) => {
                self.socket = None;
                false
            }
            Some(Ok((length, _))) => {
                line.to_base.write_all(&buffer[..length]);
                true
            }
        }
    }

    pub fn watch<'a>(&'a self, waits: &mut Waits<'a>) {
        let Some(socket) = &self.socket else { return };
        if self.line.to_base.room() > 0 {
            waits.readable(socket);
        }
        if self.line.to_board.waiting() > 0 {
            waits.writable(socket);
        }
    }
}
