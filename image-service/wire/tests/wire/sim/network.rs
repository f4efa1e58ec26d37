//! A client and its servers, joined by a path that loses, repeats and reorders.

use std::ops::Range;
use std::time::Duration;

use lostwax_wire::{ChunkIndex, Client, Event, Key, Link, MIN_DATAGRAM_BYTES, Object};

use super::Server;

const TICK: Duration = Duration::from_millis(1);
const LONGEST_REPLY_BYTES: usize = 100;
const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Faults {
    pub loss_percent: u32,
    pub duplicate_percent: u32,
    /// One way.
    pub delay: Duration,
    /// Up to this much more, which reorders.
    pub jitter: Duration,
    /// Longer datagrams vanish.
    pub longest: Option<usize>,
    /// How long a fetch waits at a server, which answers all else at once.
    pub queueing: Duration,
}

struct Flight {
    arrival: Duration,
    to_server: bool,
    service: usize,
    datagram: Vec<u8>,
}

pub struct Network {
    pub client: Client,
    pub server: Server,
    /// Services 1 and up.
    pub replicas: Vec<Server>,
    pub faults: Faults,
    pub now: Duration,
    pub events: Vec<Event>,
    /// Every datagram that the server sent.
    pub answers: Vec<Vec<u8>>,
    flights: Vec<Flight>,
    random: fastrand::Rng,
}

impl Network {
    pub const MAX_FETCHES: usize = 8;

    pub fn new(server: Server, seed: u64) -> Self {
        Self::with_datagrams_of(MIN_DATAGRAM_BYTES, server, seed)
    }

    pub fn with_datagrams_of(datagram_bytes: usize, server: Server, seed: u64) -> Self {
        let link = Link {
            datagram_bytes,
            max_fetches: Self::MAX_FETCHES,
        };
        Self {
            client: Client::new(super::credentials(), link, Key::new([0x5E; 32])),
            server,
            replicas: Vec::new(),
            faults: Faults::default(),
            now: Duration::ZERO,
            events: Vec::new(),
            answers: Vec::new(),
            flights: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// The client starts with `server`.
    pub fn with_replicas(server: Server, replicas: Vec<Server>, seed: u64) -> Self {
        let mut network = Self::new(server, seed);
        network.client = network.client.with_services(1 + replicas.len());
        network.client.start_at(0);
        network.replicas = replicas;
        network
    }

    pub fn service(&mut self, index: usize) -> &mut Server {
        let replica = index.checked_sub(1);
        replica.map_or(&mut self.server, |at| &mut self.replicas[at])
    }

    pub fn step(&mut self) {
        self.now += TICK;
        assert!(self.now < DEADLINE, "what the test waits for never came");
        let now = self.now;
        let arrived = self.flights.extract_if(.., |flight| flight.arrival <= now);
        for mut flight in arrived.collect::<Vec<_>>() {
            if !flight.to_server {
                if flight.service == self.client.service() {
                    let event = self.client.receive(now, &mut flight.datagram);
                    self.events.extend(event);
                }
                continue;
            }
            for answer in self.service(flight.service).answer(&mut flight.datagram) {
                self.launch(false, flight.service, &answer);
                self.answers.push(answer);
            }
        }
        while let Some(datagram) = self.client.transmit(now, &mut [0; MIN_DATAGRAM_BYTES]) {
            self.launch(true, self.client.service(), datagram);
        }
    }

    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            self.step();
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.run_until(|network| network.now >= end);
    }

    /// Fetches the chunks as the window allows, and checks that each comes once and whole.
    pub fn fetch_all(&mut self, chunks: Range<u64>) {
        let mut missing: Vec<u64> = chunks.clone().collect();
        let mut unasked = chunks.map(ChunkIndex);
        while !missing.is_empty() {
            while self.client.can_fetch()
                && let Some(chunk) = unasked.next()
            {
                self.client.fetch(Object::Chunk(chunk), false);
            }
            self.step();
            let is_fetched = |event: &mut Event| matches!(event, Event::Fetched(..));
            for event in self.events.extract_if(.., is_fetched) {
                let Event::Fetched(Object::Chunk(ChunkIndex(chunk)), blob) = event else {
                    panic!("nobody asked for {event:?}");
                };
                let mut servers = self.replicas.iter().chain([&self.server]);
                assert!(servers.any(|server| blob == server.blobs[chunk as usize]));
                missing.remove(missing.binary_search(&chunk).expect("each chunk once"));
            }
        }
    }

    fn launch(&mut self, to_server: bool, service: usize, datagram: &[u8]) {
        let Self { faults, random, .. } = self;
        if random.u32(..100) < faults.loss_percent
            || faults.longest.is_some_and(|limit| datagram.len() > limit)
        {
            return;
        }
        let is_fragment = !to_server && datagram.len() > LONGEST_REPLY_BYTES;
        let delay = faults.delay + faults.queueing * u32::from(is_fragment);
        for _ in 0..=u32::from(random.u32(..100) < faults.duplicate_percent) {
            self.flights.push(Flight {
                arrival: self.now + delay + faults.jitter.mul_f64(random.f64()),
                to_server,
                service,
                datagram: datagram.to_vec(),
            });
        }
    }
}
