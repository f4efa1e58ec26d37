//! A guest's client of the module `tables`.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};

use lostwax_board_sim::vsock::{Guest, Stream};

use crate::server::eventually;

pub const OK: u8 = 0;
pub const FULL: u8 = 2;

const PORT: u32 = 7401;
const SPACE: [u8; 8] = 1u64.to_le_bytes();

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

/// Like the engine, it asks again on a new connection when it has lost one.
pub struct Tables {
    device: Guest,
    stream: Option<Stream>,
    pub connections: usize,
}

impl Tables {
    pub fn new(socket: UnixStream) -> Self {
        Self {
            device: Guest::new(socket).unwrap(),
            stream: None,
            connections: 0,
        }
    }

    fn exchange(&mut self, stream: Stream, request: &[u8]) -> io::Result<Vec<u8>> {
        self.device.send(stream, &counted(request))?;
        let length = self.device.receive(stream, 4)?.try_into();
        let length = u32::from_le_bytes(length.map_err(|_| io::ErrorKind::UnexpectedEof)?);
        let reply = self.device.receive(stream, length as usize)?;
        match reply.len() == length as usize {
            true => Ok(reply),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    fn connect(&mut self) -> io::Result<Stream> {
        let stream = self.device.connect(PORT)?;
        let (version, claim, take) = (1u16.to_le_bytes(), [7; 8], [1]);
        let hello = [&b"\x01LWXT"[..], &version, &claim, &take].concat();
        assert_eq!(self.exchange(stream, &hello)?[0], OK);
        self.connections += 1;
        Ok(stream)
    }

    fn ask(&mut self, request: &[u8]) -> Vec<u8> {
        eventually(|| {
            let stream = self.stream.take().or_else(|| self.connect().ok())?;
            let reply = self.exchange(stream, request).ok()?;
            self.stream = Some(stream);
            Some(reply)
        })
    }

    /// Returns the commit's status.
    #[must_use]
    pub fn put(&mut self, key: &str, value: &[u8]) -> u8 {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let (lane, serial) = ([0; 2], SERIAL.fetch_add(1, Ordering::Relaxed));
        let commit = [&[5][..], &lane, &serial.to_le_bytes(), &1u32.to_le_bytes()];
        let change = [&[1][..], &SPACE, &counted(key.as_bytes()), &counted(value)];
        self.ask(&[commit, change].concat().concat())[0]
    }

    pub fn get(&mut self, key: &str) -> Option<Vec<u8>> {
        let one = 1u32.to_le_bytes();
        match &self.ask(&[&[2, 0][..], &one, &SPACE, &counted(key.as_bytes())].concat())[..] {
            [OK, 1, 0, 0, 0, 0] => None,
            [OK, 1, 0, 0, 0, 1, _, _, _, _, value @ ..] => Some(value.into()),
            other => panic!("the reply is {other:?}"),
        }
    }
}
