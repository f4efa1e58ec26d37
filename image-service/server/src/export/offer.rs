//! One image as one protocol serves it, for as long as the store says that it may.

use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lostwax_store::{Error, Image, ImageReader, Plain};
use lostwax_wire::ChunkIndex;
use parking_lot::Mutex;

use super::disk::{Bytes, Disk, Fault};
use super::read_ahead::{Pool, ReadAhead};

/// A client can make a read fail as often as it likes.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Offer {
    name: String,
    image: Image,
    content: Arc<Content>,
    pool: Pool,
    state: Mutex<State>,
}

struct Content {
    reader: ImageReader,
    ahead: ReadAhead,
}

impl Content {
    fn read(&self, at: ChunkIndex) -> Result<Option<Plain>, Error> {
        self.ahead.time(|| self.reader.plain(at))
    }
}

struct State {
    /// `None` once the offer is withdrawn, which is for good.
    good_until: Option<Instant>,
    clients: Vec<Weak<TcpStream>>,
    complained: Option<Instant>,
}

impl Offer {
    pub fn new(image: Image, reader: ImageReader, pool: Pool, good_until: Instant) -> Self {
        let ahead = ReadAhead::default();
        Self {
            name: image.name.to_string(),
            image,
            content: Arc::new(Content { reader, ahead }),
            pool,
            state: Mutex::new(State {
                good_until: Some(good_until),
                clients: Vec::new(),
                complained: None,
            }),
        }
    }

    pub fn is_of(&self, image: &Image) -> bool {
        self.image.name == image.name && self.image.has_same_content(image)
    }

    pub fn renew(&self, until: Instant) {
        if let Some(good_until) = &mut self.state.lock().good_until {
            *good_until = until;
        }
    }

    pub fn withdraw(&self) {
        let mut state = self.state.lock();
        state.good_until = None;
        state.hang_up_if_withdrawn();
    }

    pub fn hang_up_when_withdrawn(&self, client: &Arc<TcpStream>) {
        let mut state = self.state.lock();
        state.clients.retain(|client| client.strong_count() > 0);
        state.clients.push(Arc::downgrade(client));
        state.hang_up_if_withdrawn();
    }

    fn permission(&self) -> Result<(), Fault> {
        match self.state.lock().good_until {
            None => Err(Fault::Withdrawn),
            Some(until) if until <= Instant::now() => Err(Fault::Outage),
            Some(_) => Ok(()),
        }
    }

    fn complain(&self, error: &Error) {
        let complained = &mut self.state.lock().complained;
        if complained.is_none_or(|then| then.elapsed() >= COMPLAINT_INTERVAL) {
            *complained = Some(Instant::now());
            tracing::error!("cannot read the export of {}: {error}", self.name);
        }
    }
}

impl State {
    fn hang_up_if_withdrawn(&mut self) {
        if self.good_until.is_none() {
            for client in self.clients.drain(..).filter_map(|it| it.upgrade()) {
                // It fails only if the client has gone already.
                client.shutdown(Shutdown::Both).ok();
            }
        }
    }
}

impl Disk for Offer {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.content.reader.size()
    }

    fn is_hole(&self, at: ChunkIndex) -> bool {
        self.content.reader.digest(at).is_none()
    }

    fn chunk(&self, at: ChunkIndex) -> Result<Option<Bytes>, Fault> {
        self.permission()?;
        let chunk = self.content.read(at).map_err(|error| {
            self.complain(&error);
            match error.is_passing() {
                true => Fault::Outage,
                false => Fault::Damaged,
            }
        })?;
        Ok(chunk.map(|plain| Box::new(plain) as Bytes))
    }

    fn expect(&self, range: Range<u64>) {
        self.content.ahead.expect(range, |at| {
            let content = self.content.clone();
            // Whoever needs the chunk meets the same error, and reports it.
            !self.is_hole(at) && self.pool.offer(move || drop(content.read(at)))
        });
    }
}
