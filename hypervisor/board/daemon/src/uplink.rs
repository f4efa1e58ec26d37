//! A slot's cable to the network. The daemon holds it too, so it stays up between back ends.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::PathBuf;
use std::time::Duration;

use lostwax_backend::net::switch;
use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_backend::protocol::{Handle, Handles};
use lostwax_cell::wait::is_readable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{Context, Result, config};

enum Cable {
    Tap(String),
    /// The switch connects to us, and again after its restart.
    Switch(PathBuf, Option<UnixListener>),
}

pub struct Uplink {
    cable: Cable,
    /// Empty while there is no link.
    pub handles: Handles,
}

impl Uplink {
    pub fn new(slot: &config::Slot) -> Self {
        let cable = match &slot.vhost_user {
            Some(path) => Cable::Switch(path.clone(), None),
            None => Cable::Tap(slot.tap.clone().unwrap_or_default()),
        };
        let handles = Handles::default();
        Self { cable, handles }
    }

    /// Brings it up as far as it can, and says whether the handles have changed.
    pub fn tend(&mut self) -> Result<bool> {
        match &mut self.cable {
            Cable::Tap(_) if let Some(tap) = self.handles.get(Handle::Tap) => {
                // With no event asked for, only the deletion of its interface makes it ready.
                let now = Timespec::default();
                if poll(&mut [PollFd::new(&tap, PollFlags::empty())], Some(&now)) != Ok(1) {
                    return Ok(false);
                }
                self.handles = Handles::default();
            }
            Cable::Tap(name) => {
                let tap = open_tap(name).to(format_args!("open the tap {name}"))?;
                self.handles = Handles::default().with(Handle::Tap, tap);
            }
            Cable::Switch(path, listener) => {
                let doing = format_args!("serve the switch at {}", path.display());
                let listener = match listener {
                    Some(listener) => listener,
                    None => listener.insert(listen(path).to(doing)?),
                };
                let is_ready = |fd| is_readable(&fd, Duration::ZERO).unwrap_or(true);
                self.handles = match self.handles.get(Handle::SwitchSocket).map(is_ready) {
                    // A switch never speaks unasked, so it has hung up.
                    Some(true) => Handles::default(),
                    None if is_readable(listener, Duration::ZERO).to(doing)? => {
                        switch::greet(listener.accept().to(doing)?.0).to(doing)?
                    }
                    Some(false) | None => return Ok(false),
                };
            }
        }
        Ok(true)
    }

    /// No frame that was waiting for this guest reaches the next.
    pub fn unplug(&mut self) {
        self.handles = Handles::default();
        if let Cable::Switch(_, listener) = &mut self.cable {
            *listener = None;
        }
    }
}

/// The switch runs as a user of its own, so it is the folder that keeps others out.
fn listen(path: &std::path::Path) -> io::Result<UnixListener> {
    let listener = socket::listen(path, SocketType::STREAM)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

/// One that does not exist would be made, down and on no bridge, and pass for a network.
#[allow(unsafe_code)]
fn open_tap(name: &str) -> io::Result<File> {
    #[repr(C, align(8))]
    struct Request {
        name: [u8; libc::IFNAMSIZ],
        flags: i16,
        rest: [u8; size_of::<libc::ifreq>() - libc::IFNAMSIZ - 2],
    }
    if rustix::net::netdevice::name_to_index(UnixDatagram::unbound()?, name).is_err() {
        let cure = format!("there is none; make it with `ip tuntap add {name} mode tap`");
        return Err(io::Error::other(cure));
    }
    let tap = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")?;
    let mut request = Request {
        name: [0; _],
        flags: (libc::IFF_TAP | libc::IFF_NO_PI) as i16,
        rest: [0; _],
    };
    request.name[..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: the request has the size and layout of the `ifreq` that this ioctl reads and writes.
    match unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } {
        0 => Ok(tap),
        _ => Err(io::Error::last_os_error()),
    }
}
