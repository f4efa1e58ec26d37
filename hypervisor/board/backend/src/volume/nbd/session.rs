//! Connecting to an NBD target, and erasing one. These wait, and are for the daemon.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, Instant};

use lostwax_cell::wait::is_readable;
use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use zerocopy::{FromZeros, IntoBytes};

use super::wire::{self, Reply, Request, Verb};
use crate::volume::Kind;

const DEFAULT_PORT: u16 = 10809;
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
/// A server that is not heard for this long, not even by its kernel, is taken for gone.
const PATIENCE: Duration = Duration::from_secs(60);

const GREETING: &[u8; 16] = b"NBDMAGICIHAVEOPT";
const FIXED_NEWSTYLE: u32 = 1;
const OPTION_GO: u32 = 7;
const REPLY_ACK: u32 = 1;
const REPLY_INFO: u32 = 3;
const MAX_REPLY_BYTES: u32 = 8192;

/// `nbd://HOST[:PORT][/EXPORT]` or `nbd+unix:///[EXPORT]?socket=PATH`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    server: Server,
    export: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Server {
    Tcp(String),
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write nbd://HOST[:PORT]/EXPORT or nbd+unix:///EXPORT?socket=PATH";
        let (scheme, rest) = text.split_once("://").ok_or(FORMS)?;
        let (server, export) = match &*scheme.to_ascii_lowercase() {
            "nbd" => match rest.split_once('/').unwrap_or((rest, "")) {
                ("", _) => return Err(FORMS),
                (host, export) if host.contains(':') && !host.ends_with(']') => {
                    (Server::Tcp(host.into()), export)
                }
                (host, export) => (Server::Tcp(format!("{host}:{DEFAULT_PORT}")), export),
            },
            "nbd+unix" => {
                let (export, path) = rest.split_once("?socket=").ok_or(FORMS)?;
                (
                    Server::Unix(path.into()),
                    export.strip_prefix('/').unwrap_or(export),
                )
            }
            "nbds" | "nbds+unix" => return Err("NBD over TLS is not supported; use a tunnel"),
            _ => return Err(FORMS),
        };
        let export = export.into();
        Ok(Self { server, export })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.server {
            Server::Tcp(host) => write!(f, "nbd://{host}/{}", self.export),
            Server::Unix(path) => {
                write!(f, "nbd+unix:///{}?socket={}", self.export, path.display())
            }
        }
    }
}

impl Server {
    fn connect(&self) -> io::Result<OwnedFd> {
        let host = match self {
            Self::Unix(path) => return UnixStream::connect(path).map(Into::into),
            Self::Tcp(host) => host,
        };
        let mut outcome = Err(io::Error::other("its name has no address"));
        for address in host.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_PATIENCE));
        }
        let stream = outcome?;
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, PATIENCE / 4)?;
        sockopt::set_tcp_keepintvl(&stream, PATIENCE / 12)?;
        Ok(stream.into())
    }
}

/// A connection that is past its handshake.
pub struct Session {
    socket: File,
    pub bytes: u64,
    flags: u16,
}

impl Session {
    pub fn open(address: &Address) -> io::Result<Self> {
        let mut socket = File::from(address.server.connect()?);
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(CONNECT_PATIENCE))?;
        let greeting: [u8; 18] = read(&mut socket)?;
        if !greeting.starts_with(GREETING) || u32::from(greeting[17]) & FIXED_NEWSTYLE == 0 {
            return Err(io::Error::other("it does not speak NBD's fixed newstyle"));
        }
        let name = address.export.as_bytes();
        let [length, all] = [0, 6].map(|more| (name.len() as u32 + more).to_be_bytes());
        let (flags, option) = (FIXED_NEWSTYLE.to_be_bytes(), OPTION_GO.to_be_bytes());
        socket.write_all(
            &[
                &flags,
                &GREETING[8..],
                &option,
                &all,
                &length,
                name,
                &[0, 0],
            ]
            .concat(),
        )?;
        let (bytes, flags) = negotiate(&mut socket)?;
        if flags & wire::READ_ONLY != 0 {
            return Err(io::Error::other("the export is read-only"));
        }
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
        Ok(Self {
            socket,
            bytes,
            flags,
        })
    }

    pub fn into_volume(self) -> (Kind, OwnedFd) {
        (Kind::Nbd { flags: self.flags }, self.socket.into())
    }

    /// Makes all of it zeros, durably.
    pub fn erase(&mut self) -> io::Result<()> {
        let (verb, step, zeros) = match self.flags & wire::CAN_ZERO {
            0 => (Verb::Write, 1 << 20, vec![0; 1 << 20]),
            _ => (Verb::Zero, 256 << 20, Vec::new()),
        };
        for offset in (0..self.bytes).step_by(step) {
            let length = (self.bytes - offset).min(step as u64) as usize;
            let request = Request::new(verb, 0, offset, length as u32);
            self.ask(&request, &zeros[..length.min(zeros.len())])?;
        }
        match self.flags & wire::CAN_FLUSH {
            0 => Ok(()),
            _ => self.ask(&Request::new(Verb::Flush, 0, 0, 0), &[]),
        }
    }

    fn ask(&mut self, request: &Request, data: &[u8]) -> io::Result<()> {
        self.socket
            .write_all(&[request.as_bytes(), data].concat())?;
        let mut reply = Reply::new_zeroed();
        self.socket.read_exact(reply.as_mut_bytes())?;
        match reply.is_sound() {
            true => Ok(reply.outcome()?),
            false => Err(io::Error::other("the server's answer makes no sense")),
        }
    }
}

/// The export's size and transmission flags.
fn negotiate(socket: &mut File) -> io::Result<(u64, u16)> {
    let mut export = None;
    for _ in 0..16 {
        let _magic_and_option: [u8; 12] = read(socket)?;
        let [kind, length] = [read(socket)?, read(socket)?].map(u32::from_be_bytes);
        let mut body = vec![0; length.min(MAX_REPLY_BYTES) as usize];
        socket.read_exact(&mut body)?;
        match (kind, &body[..]) {
            (REPLY_ACK, _) => break,
            (REPLY_INFO, [0, 0, size @ .., high, low]) => {
                let size = size.try_into().map(u64::from_be_bytes).ok();
                export = size.zip(Some(u16::from_be_bytes([*high, *low])));
            }
            (REPLY_INFO, _) => {}
            _ => {
                let said = String::from_utf8_lossy(&body);
                return Err(io::Error::other(format!(
                    "the server refuses the export: {said:?}"
                )));
            }
        }
    }
    export.ok_or_else(|| io::Error::other("the server did not give the export's size"))
}

fn read<const N: usize>(socket: &mut File) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

/// Ends the connection of a back end that has gone, and says whether the server has closed its side
/// in time. Until it has, it may still carry out a write, over a newer one from another connection.
pub fn settle(socket: &impl AsFd, within: Duration) -> bool {
    let deadline = Instant::now() + within;
    let _unless_closed = rustix::net::shutdown(socket, rustix::net::Shutdown::Write);
    let mut replies = vec![0; 64 << 10];
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let is_ready = is_readable(socket, left).unwrap_or(false);
        match is_ready.then(|| rustix::io::read(socket, &mut replies[..])) {
            None | Some(Ok(1..) | Err(Errno::AGAIN | Errno::INTR)) => {}
            // After a time-out there is no proof, and nothing more to wait for.
            Some(Ok(0) | Err(_)) => return true,
        }
    }
    false
}
