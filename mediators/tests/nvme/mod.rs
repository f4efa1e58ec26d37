//! The NVMe mediator, between a mock guest and a simulated controller.

mod admin;
mod durability;
mod holding;
mod hostile;
mod interpretation;
mod multiplexing;
mod payloads;
mod probing;
mod registers;
mod resets;
mod withdrawal;
mod zeroing;

use std::mem;

use lostwax_hal::{Access, DiskOp, Span, Verdict};
use lostwax_sim::gate::Event;
use lostwax_sim::nvme::bench::{Bench, ROOT};
use lostwax_sim::nvme::controller::Model;
use lostwax_sim::nvme::spec::*;
use lostwax_sim::pattern;

/// Guest memory that no queue uses.
const DATA: u64 = 16 * PAGE;

/// The default model's last.
const OUR_QUEUE: u16 = 32;

/// Where the tests' own operations go.
const OURS: Span = Span {
    offset: 1 << 30,
    length: 64 << 10,
};

fn booted() -> Bench {
    booted_with(Model::default(), 512)
}

fn booted_with(model: Model, sector_bytes: u32) -> Bench {
    let mut bench = Bench::new(model, sector_bytes);
    bench.boot();
    bench
}

/// A command for one sector of the root disk, whose id is its LBA.
fn sector(opcode: u8, lba: u16) -> Entry {
    let entry = Entry::io(opcode, ROOT, lba.into(), 1);
    entry.with_prps(DATA, 0).with_id(lba)
}

fn sectors(lba: u64, count: u64) -> Span {
    Span::new(512 * lba, 512 * count)
}

/// What the gate was asked since the last call, without repeats.
fn questions(bench: &mut Bench) -> Vec<Access> {
    let mut asked = Vec::new();
    for event in &bench.gate.events {
        if let Event::Asked(_, access) = event
            && !asked.contains(access)
        {
            asked.push(*access);
        }
    }
    if bench.gate.held.is_empty() {
        mem::take(&mut bench.gate);
    }
    asked
}

/// Passes a command, and returns what the gate was asked about it.
fn access_of(bench: &mut Bench, entry: Entry) -> Vec<Access> {
    questions(bench);
    bench.submit(1, [entry]);
    while !bench.gate.held.is_empty() {
        bench.decide(Verdict::Pass);
    }
    assert_eq!(bench.answer(1, entry.id()), Ok(0));
    questions(bench)
}

/// The opcodes that the controller has carried out on a queue since the last call.
fn opcodes(bench: &Bench, queue: u16) -> Vec<u8> {
    let log = bench.controller.take_log().into_iter();
    let on_queue = log.filter(|(id, _)| *id == queue);
    on_queue.map(|(_, entry)| entry.opcode()).collect()
}

/// Starts a write of our own, and returns its data once the controller could fetch it.
fn begin_write(bench: &mut Bench) -> Vec<u8> {
    let data = pattern(9, OURS.length as usize);
    bench.mediator.buffer()[..data.len()].copy_from_slice(&data);
    pass_seconds(bench, 1);
    bench.mediator.start(DiskOp::Write(OURS));
    assert!(bench.mediator.poll().is_pending());
    data
}

fn pass_seconds(bench: &Bench, seconds: u64) {
    let time = std::time::Duration::from_secs(seconds);
    bench.controller.clock.advance(time);
}
