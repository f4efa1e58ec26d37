//! Messages of JSON that carry open files, over a Unix socket that keeps their boundaries.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

#[cfg(feature = "map")]
use lostwax_virtq::Area;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_MESSAGE_BYTES: usize = 32 << 10;
const MAX_HANDLES: usize = 32;
const RIGHTS_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_HANDLES));

/// What an open file is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Handle {
    /// Where a restarted daemon finds the back end.
    Control,
    Scrollback,
    Volume,
    Tap,

    // A card's.
    ControlWindow,
    ControlDoorbell,
    DataWindow,
    ShadowMemory,
    /// By IO-Bond's `Function`.
    Interrupt(u8),
    Doorbell(u8),
    SerialInterrupt,
    SerialDoorbell,

    // A VM's.
    Socket(u8),
    SerialSocket,

    // A switch's. The signals are by queue.
    SwitchSocket,
    SwitchMemory,
    SwitchKick(u8),
    SwitchCall(u8),

    // Between a channel and its modules.
    /// All that a module may open is in it.
    Folder,
    /// One end of a [`Mailbox`], through which a channel sends a module each `Connection`.
    Door,
    Connection,
}

#[derive(Default)]
pub struct Handles(BTreeMap<Handle, OwnedFd>);

impl Handles {
    pub fn with(mut self, handle: Handle, fd: impl Into<OwnedFd>) -> Self {
        self.0.insert(handle, fd.into());
        self
    }

    pub fn with_copy(self, handle: Handle, fd: impl AsFd) -> io::Result<Self> {
        Ok(self.with(handle, fd.as_fd().try_clone_to_owned()?))
    }

    pub fn and(mut self, mut more: Self) -> Self {
        self.0.append(&mut more.0);
        self
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        let mut all = self.0.iter();
        all.try_fold(Self::default(), |copy, (&name, fd)| {
            copy.with_copy(name, fd)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, handle: Handle) -> Option<BorrowedFd<'_>> {
        self.0.get(&handle).map(AsFd::as_fd)
    }

    pub fn take<T: From<OwnedFd>>(&mut self, handle: Handle) -> io::Result<T> {
        let missing = || io::Error::other(format!("the handle {handle:?} was not sent"));
        self.0.remove(&handle).map(T::from).ok_or_else(missing)
    }

    #[cfg(feature = "map")]
    pub fn map(&mut self, handle: Handle, bytes: usize) -> io::Result<Area> {
        Area::map(self.take(handle)?, 0, bytes)
    }
}

/// Zeroed memory to share. Nobody can shrink it under another's mapping.
pub fn shared_memory(name: &str, bytes: usize) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(rustix::fs::memfd_create(name, flags)?);
    file.set_len(bytes as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

pub struct Mailbox(pub OwnedFd);

impl Mailbox {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (one, other) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, handles: &Handles) -> io::Result<()> {
        let (names, fds): (Vec<Handle>, Vec<_>) =
            handles.0.iter().map(|(k, v)| (*k, v.as_fd())).unzip();
        let text = serde_json::to_vec(&(message, names))?;
        let mut space = [MaybeUninit::uninit(); RIGHTS_BYTES];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        if text.len() > MAX_MESSAGE_BYTES || !rights.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(io::Error::other("the message is too long"));
        }
        // A peer that has stopped reading must not stop us.
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        rustix::net::sendmsg(&self.0, &[IoSlice::new(&text)], &mut rights, flags)?;
        Ok(())
    }

    /// Waits for the next message.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Handles)> {
        let mut text = vec![0; MAX_MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); RIGHTS_BYTES];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            let into = &mut [IoSliceMut::new(&mut text)];
            rustix::net::recvmsg(&self.0, into, &mut rights, RecvFlags::CMSG_CLOEXEC)
        })?;
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let fds = rights.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(fds) => Some(fds),
            _ => None,
        });
        let (message, names): (T, Vec<Handle>) = serde_json::from_slice(&text[..received.bytes])?;
        Ok((
            message,
            Handles(names.into_iter().zip(fds.flatten()).collect()),
        ))
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
