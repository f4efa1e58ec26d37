//! Reading a disk from a sandboxed qemu-nbd, with the little of the NBD protocol that this takes.
//!
//! Unlike `qemu-img convert`, that needs no room for a raw copy, and reads only the runs.

use std::env;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::super::sandbox::{LANDLOCK_VARIABLE, cannot_start};
use super::{Decoder, DiskFormat, Fault, ImportError, Job, Layout};

const GREETING: &[u8; 16] = b"NBDMAGICIHAVEOPT";
const FIXED_NEWSTYLE: u32 = 1 << 0;
const NO_ZEROES: u32 = 1 << 1;
const OPT_EXPORT_NAME: u32 = 1;
const REQUEST_MAGIC: u32 = 0x2560_9513;
const SIMPLE_REPLY_MAGIC: u32 = 0x6744_6698;
const CMD_READ: u16 = 0;

/// The client's flags, and its choice of the export that has no name.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Choice {
    flags: U32,
    magic: [u8; 8],
    option: U32,
    name_bytes: U32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    magic: U32,
    flags: U16,
    command: U16,
    cookie: U64,
    offset: U64,
    length: U32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Reply {
    magic: U32,
    error: U32,
    _cookie: U64,
}

pub(super) fn find() -> Result<PathBuf, ImportError> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    env::split_paths(&path)
        .filter_map(|folder| folder.join("qemu-nbd").canonicalize().ok())
        .find(|program| rustix::fs::access(program, Access::EXEC_OK).is_ok())
        .ok_or(ImportError::NoQemu)
}

/// A connection with one read under way at a time.
pub(super) struct Qemu(Decoder);

impl Qemu {
    /// Also requests the first run.
    pub fn start(
        program: &Path,
        format: DiskFormat,
        image: &File,
        layout: &Layout,
    ) -> Result<Self, Fault> {
        let job = Job::Qemu {
            program: program.into(),
            format,
            needs_landlock: env::var_os(LANDLOCK_VARIABLE).is_none_or(|it| it != "optional"),
        };
        let (socket, listener) = connected_listener().map_err(cannot_start)?;
        let mut qemu = Self(Decoder::start_with(&job, Some(image), socket, listener)?);
        if qemu.0.talk(negotiate)? != layout.size {
            return Err(Fault::damaged("it gives two sizes for its disk"));
        }
        if let Some(run) = layout.runs().next() {
            qemu.request(&run)?;
        }
        Ok(qemu)
    }

    pub fn request(&mut self, run: &Range<u64>) -> Result<(), Fault> {
        let request = Request {
            magic: REQUEST_MAGIC.into(),
            flags: U16::ZERO,
            command: CMD_READ.into(),
            cookie: U64::ZERO,
            offset: run.start.into(),
            length: ((run.end - run.start) as u32).into(),
        };
        self.0.talk(|socket| socket.write_all(request.as_bytes()))
    }

    pub fn receive(&mut self, block: &mut [u8]) -> Result<(), Fault> {
        let reply = self.0.talk(read::<Reply>)?;
        if reply.magic != SIMPLE_REPLY_MAGIC || reply.error != 0 {
            return Err(Fault::damaged("qemu cannot decode a part of its disk"));
        }
        self.0.talk(|socket| socket.read_exact(block))
    }
}

/// qemu-nbd takes a listening socket, and serves one client. With no backlog, one connection can
/// wait there: if ours is made at all, it is that one.
fn connected_listener() -> io::Result<(UnixStream, OwnedFd)> {
    let socket = |flags| net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None);
    let listener = socket(SocketFlags::CLOEXEC)?;
    net::bind(&listener, &SocketAddrUnix::new_unnamed())?;
    net::listen(&listener, 0)?;
    let ours = UnixStream::from(socket(SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?);
    net::connect(&ours, &net::getsockname(&listener)?)?;
    ours.set_nonblocking(false)?;
    Ok((ours, listener))
}

/// Returns the disk's size.
fn negotiate(socket: &mut UnixStream) -> io::Result<u64> {
    let greeting_and_flags = read::<[u8; 18]>(socket)?;
    if !greeting_and_flags.starts_with(GREETING) {
        return Err(ErrorKind::InvalidData.into());
    }
    let choice = Choice {
        flags: (FIXED_NEWSTYLE | NO_ZEROES).into(),
        magic: *b"IHAVEOPT",
        option: OPT_EXPORT_NAME.into(),
        name_bytes: U32::ZERO,
    };
    socket.write_all(choice.as_bytes())?;
    let size = read::<U64>(socket)?;
    let _flags = read::<U16>(socket)?;
    Ok(size.get())
}

fn read<T: FromBytes + IntoBytes>(socket: &mut UnixStream) -> io::Result<T> {
    let mut value = T::new_zeroed();
    socket.read_exact(value.as_mut_bytes()).map(|()| value)
}
