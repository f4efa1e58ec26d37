//! A guest that writes anything anywhere in the controller and its queues.

use std::array;
use std::time::Duration;

use lostwax_hal::{DiskOp, Span, Verdict, Width};
use lostwax_mediators::storage::Place;

use super::bench::{Bench, OTHER, ROOT};
use super::controller::{Model, register};
use super::pci::{Setting, TABLE};
use super::queue::Queue;
use super::spec::*;
use crate::pattern;
use crate::script::Script;

/// Far from what the guest is likely to name.
const OURS: Span = Span {
    offset: 0x321_0123_4000,
    length: 3 * PAGE,
};

const DATA: u64 = 8 * PAGE;
const QUEUES: u16 = 4;

const LIKELY_IO: &[u8] = &[FLUSH, WRITE, READ, COMPARE, WRITE_ZEROES, DSM, VERIFY];
const LIKELY_ADMIN: &[u8] = &[
    DELETE_SQ,
    CREATE_SQ,
    DELETE_CQ,
    CREATE_CQ,
    IDENTIFY,
    ABORT,
    SET_FEATURES,
    SET_FEATURES,
    GET_FEATURES,
    ASYNC_EVENT,
];

/// Panics if the mediator does, if it holds more than it may, or if anything that the script did
/// outlasts a reset.
pub fn run(script: &[u8]) {
    let script = &mut Script(script);
    let model = Model {
        queues: QUEUES,
        mdts: 5,
        table_bar: script.pick(&[0, 4]),
        seed: script.number(1),
        ..Model::default()
    };
    let mut bench = Bench::new(model, script.pick(&[512, 4096]));
    let ours = pattern(7, OURS.length as usize);
    bench.mediator.buffer()[..ours.len()].copy_from_slice(&ours);
    bench.boot();
    // The guest's own breaches of the specification reach the controller.
    bench.controller.set_strict(false);

    // Our write is made again and again, until the script has us withdraw.
    let (mut working, mut leaving) = (false, false);
    while !script.0.is_empty() {
        match script.below(32) {
            0 if !working && script.below(4) == 0 => leaving = true,
            0..4 if leaving => bench.mediator.withdraw(),
            0..4 => {
                if !working {
                    bench.mediator.start(DiskOp::Write(OURS));
                }
                working = bench.mediator.poll().is_pending();
            }
            4..14 => let_others_act(&mut bench, script),
            14..22 => submit(&mut bench, script),
            _ => meddle(&mut bench, script),
        }
        assert!(bench.gate.held.len() <= 130, "too many commands are held");
    }

    bench.controller.settle();
    bench.disable();
    bench.configure(Setting::FunctionReset);
    bench.turn();
    assert!(bench.gate.held.is_empty(), "a ticket outlived the reset");
    bench.gate = Default::default();
    bench.controller.set_strict(true);
    bench.boot();
    if working {
        // It may have failed for what the guest did before.
        _ = bench.finish();
    }
    if !leaving {
        bench.root.zero(OURS, false).expect("a sound medium");
        assert_eq!(bench.run(DiskOp::Write(OURS)), Ok(()));
        assert_eq!(bench.root.peek(OURS), ours);
    }

    let sector = Span::new(0, bench.root.sector_bytes().into());
    bench.submit(1, [Entry::io(READ, ROOT, 0, 1).with_prps(DATA, 0)]);
    bench.decide(Verdict::Pass);
    assert_eq!(bench.answer(1, 0), Ok(0));
    let read = bench.controller.ram.get(DATA, sector.length as usize);
    assert_eq!(read, bench.root.peek(sector));
    bench.withdraw();
    assert_eq!(bench.controller.queues(), (vec![0, 1, 2], vec![0, 1, 2]));
}

fn let_others_act(bench: &mut Bench, script: &mut Script) {
    match script.below(16) {
        0 => {
            let millis = script.pick(&[20, 200, 3000, 40_000]);
            bench
                .controller
                .clock
                .advance(Duration::from_millis(millis));
        }
        1 => bench.controller.raise_event(),
        2..5 => _ = bench.controller.step(),
        5..9 => (0..script.pick(&[1, 1, 8, 80])).for_each(|_| bench.turn()),
        _ => {
            let verdict = script.pick(&[Verdict::Pass, Verdict::Served, Verdict::Fail]);
            let width = script.pick(&[0, 1, 2, 8]);
            let (at, length) = (script.number(width), script.pick(&[0, 512, 9000]));
            let ticket = script.pick(&[0, 0, 0, 1, 2, 128, 129]);
            bench.gate.on(ticket, move |payload| {
                let mut bytes = vec![0; length];
                let moved = payload.write(at, &bytes).and(payload.read(at, &mut bytes));
                moved.map_or(Verdict::Fail, |()| verdict)
            });
            bench.mediator.release(&mut bench.gate);
        }
    }
}

/// An access that is refused as busy is one that this guest never repeats.
fn submit(bench: &mut Bench, script: &mut Script) {
    let id = script.below(3) as u16;
    let entry = match (script.below(8), id) {
        (0, _) => Entry(array::from_fn(|_| script.number(4) as u32)),
        (_, 0) => {
            let low = script.pick(&[0, 1, 2, 3, 4, 6, 7]);
            let high = script.pick(&[0, 1, 63, 0xFFFF]);
            let flags = (script.below(5) << 16 | script.below(4)) as u32;
            Entry::admin(script.pick(LIKELY_ADMIN), &[high << 16 | low, flags])
        }
        _ => {
            let namespace = script.pick(&[ROOT, ROOT, ROOT, OTHER, 0, ALL_NAMESPACES]);
            let arguments = [
                script.below(256) as u32,
                script.pick(&[0, 0, 4]),
                script.below(64) as u32,
            ];
            Entry::new(script.pick(LIKELY_IO), namespace, &arguments)
        }
    };
    let mut address = || script.address() & script.pick(&[!0, !7, !(PAGE - 1), !(PAGE - 1)]);
    let entry = entry
        .with_prps(address(), address())
        .with_id(script.below(4) as u16);
    let queue = bench.queues.entry(id).or_insert(Queue::new(id, 64, 64));
    for _ in 0..script.pick(&[1, 1, 1, 2, 63]) {
        queue.push(&bench.controller.ram, entry);
    }
    let doorbell = bench.controller.submission_doorbell(id);
    _ = bench.mediator.guest_write(doorbell, queue.tail);
}

fn meddle(bench: &mut Bench, script: &mut Script) {
    let Bench {
        controller,
        mediator,
        ..
    } = bench;
    match script.below(12) {
        0 => _ = mediator.guest_read(place(script, mediator.windows().len())),
        1..4 => {
            let any = script.number(4) as u32;
            let value =
                script.pick(&[any % 4, any % 64, any & 0x3_F03F, !0, CC_EN, CC_EN | CC_SHN]);
            _ = mediator.guest_write(place(script, mediator.windows().len()), value);
        }
        4..6 => {
            let doorbell = controller.completion_doorbell(script.below(3) as u16);
            _ = mediator.guest_write(doorbell, script.below(32) as u32);
        }
        6 => {
            let on = script.below(4) > 0;
            let settings = [
                Setting::BusMaster(on),
                Setting::MsiX(on),
                Setting::FunctionReset,
            ];
            _ = controller.configure(&mut **mediator, script.pick(&settings));
        }
        7..9 => _ = mediator.guest_write(register(CC), script.pick(&[0, CC_EN, CC_EN, CC_SHN])),
        _ => {
            let at = PAGE * script.below(10) as u64 + 8 * script.below(64) as u64;
            let values = [script.address(), script.number(2) << 48, script.number(2)];
            controller.ram.put(at, &script.pick(&values).to_le_bytes());
        }
    }
}

fn place(script: &mut Script, windows: usize) -> Place {
    let width = script.pick(&[Width::Dword, Width::Dword, Width::Word, Width::Byte]);
    let offset = match script.below(8) {
        0..3 => script.below(0x70),
        3..6 => DOORBELLS + script.below(8 * usize::from(QUEUES + 2)),
        6 => TABLE + script.below(0x20),
        _ => script.below(0x4000),
    };
    Place {
        window: script.below(windows),
        offset: offset / width.bytes() * width.bytes(),
        width,
    }
}
