//! Several nodes that deploy one image, with the service's real scheduler between them.

mod forgers;
mod sharing;
mod troubles;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use lostwax_simulator::Rack;
use lostwax_wire::{Blob, CHUNK_BYTES, Encoding};

use crate::sim::{Machine, SECOND, View, said};

const CHUNKS: usize = 400;

static VIEW: LazyLock<View> = LazyLock::new(|| {
    let mut view = View::new(CHUNKS as u64, &Vec::from_iter(0..CHUNKS as u64));
    // The others compress to a fragment or two.
    for blob in view.data.values_mut().step_by(8) {
        let mut plain = [0; CHUNK_BYTES];
        blob.decode(&mut plain).unwrap();
        *blob = Blob {
            encoding: Encoding::Raw,
            bytes: plain.into(),
        };
    }
    view
});

struct Cluster {
    rack: Rc<RefCell<Rack>>,
    nodes: Vec<Machine>,
}

impl Cluster {
    fn of(nodes: usize, seed: u64) -> Self {
        // The first chunk has a table, and so is each view's own.
        let image = VIEW.data.range(1..CHUNKS as u64);
        let image = image.map(|(&chunk, blob)| (chunk, blob.clone()));
        let mut cluster = Self {
            rack: Rack::new(image.collect(), seed),
            nodes: Vec::new(),
        };
        (0..nodes).for_each(|_| cluster.add());
        cluster
    }

    /// Boots another node, whose copy starts at once.
    fn add(&mut self) {
        let mut node = Machine::in_rack(&VIEW, &self.rack);
        node.clock.advance(self.now());
        // The copy then takes over a second, and so is long beside the wait for company.
        node.clock.tick = SECOND / 250;
        node.server().background_copy = true;
        node.boot().unwrap();
        self.nodes.push(node);
    }

    fn rack(&self) -> RefMut<'_, Rack> {
        self.rack.borrow_mut()
    }

    fn now(&self) -> Duration {
        let clocks = self.nodes.iter().map(|node| node.clock.peek());
        clocks.min().unwrap_or_default()
    }

    /// The node whose clock is behind always goes next.
    fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) {
            let node = self.nodes.iter_mut().min_by_key(|node| node.clock.peek());
            let node = node.expect("a node");
            node.poll();
            node.mediate();
        }
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.now() + time;
        self.run_until(|cluster| cluster.now() >= end);
    }

    fn run_until_sent(&mut self, chunks: usize) {
        self.run_until(|cluster| cluster.rack().sent.len() >= chunks);
    }

    /// Runs until every disk is whole, checks them all, and returns how long that took.
    fn finish(&mut self) -> Duration {
        self.run_until(|cluster| cluster.nodes.iter_mut().all(Machine::is_complete));
        for node in &self.nodes {
            node.check_bare(VIEW.tables().into_iter().chain(VIEW.body()));
        }
        self.now()
    }

    /// How many fetches a node has made, repairs and repeats included.
    fn fetches(&self, node: usize) -> usize {
        self.nodes[node].server().fetched.len()
    }
}

/// How long a node takes with no company.
fn time_alone() -> Duration {
    static TIME: LazyLock<Duration> = LazyLock::new(|| Cluster::of(1, 0).finish());
    *TIME
}
