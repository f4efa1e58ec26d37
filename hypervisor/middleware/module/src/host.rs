//! Opens the module, and gives each connection a thread.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{panic, process, thread};

use parking_lot::Mutex;

use crate::protocol::{Limits, Status};
use crate::{Connection, Folder, Module};

/// A further one is closed at once.
pub const MOST_CONNECTIONS: u64 = 256;

/// After a failure to open, the module rests for this many times as long as the try took. A guest
/// that keeps knocking then cannot keep the disk busy.
const REST: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_millis(500);

pub struct Host<M> {
    folder: Folder,
    module: OnceLock<M>,
    /// Held while the module opens.
    next_try: Mutex<Instant>,
    trouble: Mutex<Option<String>>,
    limits: Mutex<Limits>,
    connections: AtomicU64,
}

impl<M: Module> Host<M> {
    /// From now on a panic ends the process.
    pub fn new(folder: Folder) -> Arc<Self> {
        let (report, same_folder) = (panic::take_hook(), folder.clone());
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            same_folder.note_crash();
            process::abort();
        }));
        Arc::new(Self {
            folder,
            module: OnceLock::new(),
            next_try: Mutex::new(Instant::now()),
            trouble: Mutex::default(),
            limits: Mutex::default(),
            connections: AtomicU64::new(0),
        })
    }

    /// The module, or its trouble.
    pub fn open(&self) -> Result<&M, String> {
        let mut next_try = self.next_try.lock();
        let start = Instant::now();
        if self.module.get().is_none() && start >= *next_try {
            let locked = self.folder.lock().map_err(|error| error.to_string());
            match locked.and_then(|()| M::open(&self.folder).map_err(|it| it.to_string())) {
                Ok(module) => self.begin(module),
                Err(trouble) => *self.trouble.lock() = Some(trouble),
            }
            *next_try = Instant::now() + (start.elapsed() * REST).max(SHORTEST_REST);
        }
        let trouble = || self.trouble.lock().clone().unwrap_or_default();
        self.module.get().ok_or_else(trouble)
    }

    pub fn open_or_log(&self) {
        if let Err(trouble) = self.open() {
            tracing::error!("{trouble}");
        }
    }

    fn begin(&self, module: M) {
        self.folder.forget_crash();
        *self.trouble.lock() = None;
        let limits = self.limits.lock();
        self.folder.set_limits(*limits);
        self.module.get_or_init(|| module);
    }

    /// The limits hold once the module is open: a recovery is not the guest's doing.
    pub fn limit(&self, limits: Limits, quota_bytes: u64) {
        self.folder.set_quota(quota_bytes);
        let mut kept = self.limits.lock();
        *kept = limits;
        if self.module.get().is_some() {
            self.folder.set_limits(limits);
        }
    }

    /// Only one thread calls it.
    pub fn admit(self: &Arc<Self>, stream: UnixStream) {
        if self.connections.load(Relaxed) >= MOST_CONNECTIONS {
            return;
        }
        self.connections.fetch_add(1, Relaxed);
        let host = self.clone();
        let thread = thread::Builder::new().name("connection".into());
        let started = thread.spawn(move || {
            host.serve(stream);
            host.connections.fetch_sub(1, Relaxed);
        });
        if started.is_err() {
            self.connections.fetch_sub(1, Relaxed);
        }
    }

    fn serve(&self, stream: UnixStream) {
        if let Ok(module) = self.open()
            && let Ok(connection) = Connection::new(stream)
            && let Err(error) = module.serve(connection)
        {
            tracing::error!("{error}");
            self.folder.note_crash();
            process::exit(1);
        }
    }

    pub fn status(&self) -> Status {
        let module = self.module.get();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            flow: self.folder.flow(),
            used_bytes: module.map_or(0, M::used_bytes),
            connections: self.connections.load(Relaxed),
            is_ready: module.is_some(),
            trouble: self.trouble.lock().clone(),
        }
    }
}
