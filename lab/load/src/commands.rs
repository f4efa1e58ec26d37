//! The commands that read by unicast.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use lostwax_load::aoe::Initiator;
use lostwax_load::figures::{fairness, percentiles};
use lostwax_load::{
    Enrolment, Error, Manner, Network, Read, Reader, Reference, Swarm, read_json, read_roster,
};
use lostwax_wire::{CHUNK_BYTES, ChunkIndex};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Nodes {
    #[command(flatten)]
    pub network: Network,
    /// A JSON list of {id, key}, one deployment for each node
    #[arg(long, value_name = "FILE")]
    pub roster: PathBuf,
    /// The raw image that they deploy
    #[arg(long, value_name = "FILE")]
    pub image: PathBuf,
}

#[derive(clap::Args)]
pub struct Span {
    /// The first chunk of 64 KiB
    #[arg(long, value_name = "CHUNK")]
    first: u32,
    /// How many chunks
    #[arg(long, value_name = "CHUNKS", value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// How many times they are read
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    passes: u16,
}

#[derive(clap::Args)]
pub struct Copy {
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    span: Span,
}

#[derive(clap::Args)]
pub struct Replay {
    #[command(flatten)]
    nodes: Nodes,
    /// A JSON list of reads, each [first chunk, how many]
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// How long the guest computes after each read
    #[arg(long, value_name = "MS", default_value_t = 0)]
    pause_ms: u16,
}

#[derive(clap::Args)]
pub struct Aoe {
    /// The interface with the target. The first that answers is read
    #[arg(long, value_name = "NAME")]
    interface: String,
    /// The raw image that it exports
    #[arg(long, value_name = "FILE")]
    image: PathBuf,
    #[command(flatten)]
    span: Span,
}

impl Span {
    pub fn read(&self) -> Read {
        Read {
            first: self.first.into(),
            count: self.count.into(),
        }
    }
}

impl Copy {
    pub fn run(self) -> Result<Value, Error> {
        let reads = vec![self.span.read(); self.span.passes.into()];
        self.nodes.run(&reads, Manner::Background)
    }
}

impl Replay {
    pub fn run(self) -> Result<Value, Error> {
        let reads: Vec<Read> = read_json(&self.trace)?;
        if reads.is_empty() || reads.iter().any(|read| read.count == 0) {
            let cause = "it is empty, or has a read of no chunks";
            return Err(Error::Input(self.trace, cause.into()));
        }
        let pause = Duration::from_millis(self.pause_ms.into());
        self.nodes.run(&reads, Manner::Guest(pause))
    }
}

impl Aoe {
    pub fn run(self) -> Result<Value, Error> {
        let reference = Reference::load(&self.image)?;
        let mut initiator = Initiator::discover(&self.interface)?;
        let Read { first, count } = self.span.read();
        let span = ChunkIndex(first).offset()..ChunkIndex(first + count).offset();
        let start = Instant::now();
        for _ in 0..self.span.passes {
            initiator.read(span.clone(), &reference)?;
        }
        Ok(json!({
            "seconds": start.elapsed().as_secs_f64(),
            "bytes": (span.end - span.start) * u64::from(self.span.passes),
            "window": initiator.window(),
            "sectors": initiator.sectors(),
            "repeats": initiator.repeats,
        }))
    }
}

impl Nodes {
    /// All nodes enrol at once, and then all start to read at once.
    fn run(&self, reads: &[Read], manner: Manner) -> Result<Value, Error> {
        let reference = Reference::load(&self.image)?;
        let mut swarm = Swarm::new(self.network, read_roster(&self.roster)?)?;
        let nodes = 0..swarm.size();
        let mut enrolments: Vec<_> = nodes.clone().map(|_| Enrolment::default()).collect();
        swarm.run(&mut enrolments)?;
        let enrolled = swarm.now();
        let reader = |_| Reader::new(&reference, reads, manner);
        let mut readers: Vec<_> = nodes.map(reader).collect();
        swarm.run(&mut readers)?;
        let seconds = (swarm.now() - enrolled).as_secs_f64();

        let mut causes = BTreeMap::<String, u32>::new();
        for failure in swarm.failures() {
            *causes.entry(failure.to_string()).or_default() += 1;
        }
        let times = readers.iter().flat_map(|reader| &reader.read_times);
        let heartbeats = readers.iter().flat_map(|reader| &reader.heartbeat_waits);
        Ok(json!({
            "nodes": swarm.size(),
            "failures": swarm.failures().count(),
            "causes": causes,
            "enrolment_seconds": enrolled.as_secs_f64(),
            "seconds": seconds,
            "bytes": readers.iter().map(|it| it.chunks).sum::<u64>() * CHUNK_BYTES as u64,
            "read_ms": percentiles(times.map(|&(began, ended)| ended - began).collect()),
            "heartbeat_ms": percentiles(heartbeats.copied().collect()),
            "fairness": fairness(&shares(&readers, reads)),
        }))
    }
}

/// The chunks of the reads that each node had ended when the first node ended its last.
fn shares(readers: &[Reader<'_>], reads: &[Read]) -> Vec<u64> {
    let last_reads = readers.iter().map(|it| it.read_times.get(reads.len() - 1));
    let first_end = last_reads.flatten().map(|&(_, ended)| ended).min();
    let share = |reader: &Reader<'_>| {
        let ended = reader.read_times.iter().zip(reads);
        let in_time = ended.filter(|((_, ended), _)| first_end.is_none_or(|end| *ended <= end));
        in_time.map(|(_, read)| read.count).sum()
    };
    readers.iter().map(share).collect()
}
