//! A module without a supervisor, at a Unix socket.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use lostwax_cell::socket::{self, SocketType};

use crate::cli::Alone;
use crate::host::Host;
use crate::{Folder, Module, sandbox};

pub fn run<M: Module>(options: Alone) -> io::Result<()> {
    let cannot_use = cannot("use the folder", &options.folder);
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&options.folder);
    let folder = made.and_then(|()| Folder::at(&options.folder));
    let folder = folder.map_err(&cannot_use)?;
    // First, or we might take the socket from the module that has the folder.
    folder.lock().map_err(&cannot_use)?;
    folder.set_quota(options.quota.0);
    let listener: UnixListener = socket::listen(&options.listen, SocketType::STREAM)
        .map_err(cannot("listen at", &options.listen))?;
    sandbox::enter(options.user, &folder)?;

    let host = Host::<M>::new(folder);
    host.open()
        .map_err(|trouble| cannot_use(io::Error::other(trouble)))?;
    tracing::info!("listening at {}", options.listen.display());
    loop {
        host.admit(listener.accept()?.0);
    }
}

fn cannot(doing: &str, path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("cannot {doing} {}: {error}", path.display()))
}
