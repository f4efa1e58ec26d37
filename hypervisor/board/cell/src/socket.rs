//! Unix sockets at paths of any length. An address holds only 107 bytes.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
pub use rustix::net::SocketType;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags};

const BACKLOG: i32 = 16;

/// Takes the place of an earlier socket, but of no other file.
pub fn listen<T: From<OwnedFd>>(path: &Path, kind: SocketType) -> io::Result<T> {
    use std::os::unix::fs::FileTypeExt;
    if path
        .symlink_metadata()
        .is_ok_and(|it| it.file_type().is_socket())
    {
        std::fs::remove_file(path)?;
    }
    at(path, kind, |socket, address| {
        rustix::net::bind(socket, address)?;
        rustix::net::listen(socket, BACKLOG)
    })
}

/// It does not wait for a listener whose backlog is full.
pub fn connect<T: From<OwnedFd>>(path: &Path, kind: SocketType) -> io::Result<T> {
    at(path, kind, |socket, address| {
        rustix::fs::fcntl_setfl(socket, OFlags::NONBLOCK)?;
        rustix::net::connect(socket, address)?;
        rustix::fs::fcntl_setfl(socket, OFlags::empty())
    })
}

fn at<T: From<OwnedFd>>(
    path: &Path,
    kind: SocketType,
    act: impl FnOnce(&OwnedFd, &SocketAddrUnix) -> rustix::io::Result<()>,
) -> io::Result<T> {
    let path = std::path::absolute(path)?;
    let (folder, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
    let socket = rustix::net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
    act(&socket, &SocketAddrUnix::new(short.join(name))?)?;
    Ok(socket.into())
}
