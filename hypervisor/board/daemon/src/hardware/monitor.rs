//! QEMU's monitor, one short visit at a time.

use std::io::{self, BufRead, BufReader, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(20);
const MAX_SAID_BYTES: u64 = 1 << 20;

pub struct Monitor(BufReader<io::Take<UnixStream>>);

impl Monitor {
    pub fn open(socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut monitor = Self(BufReader::new(socket.take(MAX_SAID_BYTES)));
        monitor.execute("qmp_capabilities", json!({}), &[])?;
        Ok(monitor)
    }

    pub fn execute(
        &mut self,
        command: &str,
        arguments: Value,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let text = json!({"execute": command, "arguments": arguments}).to_string();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(fds));
        let (socket, text) = (self.0.get_ref().get_ref(), [IoSlice::new(text.as_bytes())]);
        rustix::net::sendmsg(socket, &text, &mut rights, SendFlags::NOSIGNAL)?;
        // The greeting and events come between the answers.
        for line in self.0.by_ref().lines() {
            let said: Value = serde_json::from_str(&line?)?;
            if let Some(error) = said.get("error") {
                return Err(io::Error::other(error["desc"].to_string()));
            } else if said.get("return").is_some() {
                return Ok(());
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
