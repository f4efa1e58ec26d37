//! The command that copies by multicast.

use std::thread;
use std::time::{Duration, Instant};

use lostwax_load::multicast::{Copier, Loss};
use lostwax_load::{Enrolment, Error, Network, Node, Reference, Swarm, read_roster};
use lostwax_wire::CHUNK_BYTES;
use serde_json::{Value, json};

use crate::commands::{Nodes, Span};

#[derive(clap::Args)]
#[command(mut_arg("passes", |it| it.hide(true).value_parser(clap::value_parser!(u16).range(1..=1))))]
pub struct Share {
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    span: Span,
    /// How many of a hundred datagrams each node loses, both ways
    #[arg(long, value_name = "PERCENT", default_value_t = 0,
          value_parser = clap::value_parser!(u8).range(..100))]
    loss: u8,
    /// Decides which datagrams those are
    #[arg(long, default_value_t = 0)]
    seed: u32,
    /// The time from one node's start to the next one's
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    stagger: u16,
    /// Never ask for a group
    #[arg(long)]
    unicast: bool,
}

impl Share {
    /// Each node has a thread. The first that fails is the run's error.
    pub fn run(self) -> Result<Value, Error> {
        let reference = Reference::load(&self.nodes.image)?;
        let roster = read_roster(&self.nodes.roster)?;
        let network = Network {
            no_offload: true,
            ..self.nodes.network
        };
        let mut enrolments: Vec<_> = roster.iter().map(|_| Enrolment::default()).collect();
        Swarm::new(network, roster.clone())?.run(&mut enrolments)?;

        let copy = |number: u32, credentials| {
            let loss = Loss {
                percent: self.loss.into(),
                seed: u64::from(self.seed) << 32 | u64::from(number),
            };
            let node = Node::new(network, credentials)?;
            let mut copier = Copier::new(node, loss, &reference, self.span.read())?;
            thread::sleep(number * Duration::from_millis(self.stagger.into()));
            copier.run(!self.unicast).map(|()| copier.shared)
        };
        let start = Instant::now();
        let shared = thread::scope(|scope| {
            let nodes = (0..).zip(roster);
            let nodes = nodes.map(|(number, it)| scope.spawn(move || copy(number, it)));
            let nodes: Vec<_> = nodes.collect();
            let outcomes = nodes
                .into_iter()
                .map(|it| it.join().expect("no node panics"));
            outcomes.collect::<Result<Vec<_>, _>>()
        })?;
        let chunks = self.span.read().count * shared.len() as u64;
        Ok(json!({
            "nodes": shared.len(),
            "seconds": start.elapsed().as_secs_f64(),
            "bytes": chunks * CHUNK_BYTES as u64,
            "shared_bytes": shared.iter().sum::<u64>() * CHUNK_BYTES as u64,
        }))
    }
}
