//! The guest's admin commands.

use lostwax_mediators::storage::Busy;
use lostwax_sim::number;
use lostwax_sim::nvme::queue::Queue;
use lostwax_sim::ram::RAM_BYTES;

use super::*;

fn assert_refused(bench: &mut Bench, entry: Entry) {
    bench.controller.take_log();
    assert_eq!(bench.ask(entry), Err(INVALID_FIELD), "{entry:x?}");
    assert_eq!(opcodes(bench, 0), [GET_FEATURES]);
}

#[test]
fn commands_that_could_change_the_disk_unseen_are_refused() {
    let mut bench = booted();
    for opcode in [
        FORMAT,
        SANITIZE,
        NS_MANAGEMENT,
        NS_ATTACHMENT,
        SECURITY_SEND,
        FIRMWARE_COMMIT,
        DOORBELL_BUFFER,
        0xC0,
    ] {
        assert_refused(&mut bench, Entry::new(opcode, ROOT, &[]));
    }
    assert_refused(&mut bench, Entry::new(SET_FEATURES, ROOT, &[0x84, 1]));
    assert_eq!(bench.ask(Entry::admin(GET_LOG_PAGE, &[2])), Ok(0));
}

#[test]
fn identify_hides_shadow_doorbells_copy_fused_commands_and_sgls() {
    let mut bench = booted();
    let identify = Entry::admin(IDENTIFY, &[1]);
    let start = DATA + PAGE - 300;
    assert!(bench.ask(identify.with_prps(start, DATA + PAGE)).is_ok());
    let data = bench.controller.ram.get(start, 4096);
    assert_eq!(&data[4..8], b"root");
    assert_eq!(number(&data[256..258]), 0x000A, "OACS");
    assert_eq!(number(&data[520..524]), 0x008D, "ONCS and FUSES");
    assert_eq!(number(&data[536..540]), 0, "SGLS");
    assert_refused(&mut bench, identify.with_prps(RAM_BYTES, 0));
}

#[test]
fn the_guest_is_told_of_one_queue_pair_less_before_it_is_interrupted() {
    let mut bench = booted();
    let one_less = Ok(u32::from(OUR_QUEUE - 2) * 0x1_0001);
    let entry = Entry::admin(SET_FEATURES, &[NUMBER_OF_QUEUES, 0x7F_007F]);
    let admin = bench.queues.get_mut(&0).unwrap();
    admin.push(&bench.controller.ram, entry);
    let (doorbell, tail) = (bench.controller.submission_doorbell(0), admin.tail);
    assert_eq!(bench.mediator.guest_write(doorbell, tail), Err(Busy));
    bench.controller.settle();
    assert_eq!(bench.controller.take_interrupts(), []);

    assert_eq!(bench.mediator.guest_write(doorbell, tail), Ok(()));
    assert_eq!(bench.controller.take_interrupts(), [0]);
    assert_eq!(bench.answer(0, 0), one_less);
    let get = Entry::admin(GET_FEATURES, &[NUMBER_OF_QUEUES]);
    assert_eq!(bench.ask(get), one_less);
}

#[test]
fn the_guest_cannot_name_our_queue_pair() {
    let mut bench = booted();
    let mut ours = Queue::new(3, 8, 8);
    let onto_ours = ours.creation(None)[1].set(11, u32::from(OUR_QUEUE) << 16);
    ours.id = OUR_QUEUE;
    let abort = Entry::admin(ABORT, &[OUR_QUEUE.into()]);
    for entry in [ours.creation(None), ours.deletion(), [onto_ours, abort]].concat() {
        assert_refused(&mut bench, entry);
    }
    bench.write_at(bench.controller.submission_doorbell(OUR_QUEUE), 5);
    bench.write_at(bench.controller.completion_doorbell(OUR_QUEUE), 5);
    assert_eq!(bench.run(DiskOp::Flush), Ok(()));
    assert_eq!(opcodes(&bench, OUR_QUEUE), [FLUSH]);
}

#[test]
fn a_queue_that_we_could_not_read_is_refused() {
    let mut bench = booted();
    let [_, create] = Queue::new(3, 128, 8).creation(None);
    let mut scattered = create;
    scattered.0[11] &= !1;
    let [_, again] = Queue::new(1, 8, 8).creation(None);
    for entry in [create.with_prps(RAM_BYTES - PAGE, 0), scattered, again] {
        assert_refused(&mut bench, entry);
    }
}

#[test]
fn a_queue_that_the_controller_refused_can_be_created_anew() {
    let mut bench = booted();
    let [_, with_no_completion_queue] = Queue::new(3, 16, 16).creation(None);
    assert_eq!(bench.ask(with_no_completion_queue), Err(INVALID_CQ));
    bench.write_at(bench.controller.submission_doorbell(3), 1);
    bench.create(Queue::new(3, 4, 4), None);
    for lba in 0..6 {
        bench.submit(3, [sector(READ, lba)]);
        bench.decide(Verdict::Pass);
        assert_eq!(bench.answer(3, lba), Ok(0));
    }
}
