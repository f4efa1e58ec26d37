//! Our own operations.

use lostwax_hal::{DiskError, TRANSFER_BYTES};
use lostwax_sim::nvme::bench::DISK_BYTES;
use lostwax_sim::nvme::queue::Queue;

use super::*;

#[test]
fn transfers_of_every_size_work_before_any_guest_within_the_controllers_limits() {
    for (mdts, depth, sector_bytes) in [(0, 2048, 512), (1, 2, 512), (2, 2048, 4096), (5, 4, 512)] {
        let model = Model {
            mdts,
            depth,
            ..Model::default()
        };
        let mut bench = Bench::new(model, sector_bytes);
        let sector = sector_bytes as usize;
        for length in [sector, 8192, 8192 + sector, TRANSFER_BYTES] {
            let span = Span::new(DISK_BYTES - length as u64, length as u64);
            let data = pattern(length as u64, length);
            bench.mediator.buffer()[..length].copy_from_slice(&data);
            assert_eq!(bench.run(DiskOp::Write(span)), Ok(()));
            assert!(bench.root.peek(span) == data);
            bench.mediator.buffer().fill(0);
            assert_eq!(bench.run(DiskOp::Read(span)), Ok(()));
            assert!(bench.mediator.buffer()[..length] == data);
        }
        assert_eq!(bench.controller.take_interrupts(), []);
    }
}

#[test]
fn ours_run_beside_the_guests_commands_and_unseen() {
    let mut bench = booted();
    let data = begin_write(&mut bench);
    bench.gate.on(0, |_| Verdict::Pass);
    bench.submit(1, [sector(READ, 1), sector(READ, 2)]);
    assert_eq!(bench.answer(1, 1), Ok(0));
    assert_eq!(bench.finish(), Ok(()));
    assert_eq!(bench.root.peek(OURS), data);
    assert_eq!(bench.controller.take_interrupts(), [1]);
    assert!((0..3).all(|queue| bench.answers(queue).is_empty()));
}

#[test]
fn an_error_in_one_part_is_reported_once_the_others_have_ended() {
    let mut bench = booted();
    let whole = Span::new(0, TRANSFER_BYTES as u64);
    let is_first = |op| matches!(op, DiskOp::Write(Span { offset: 0, .. }));
    bench.root.set_fault(is_first);
    pass_seconds(&bench, 1);
    bench.mediator.start(DiskOp::Write(whole));
    let result = loop {
        if let std::task::Poll::Ready(result) = bench.mediator.poll() {
            break result;
        }
        assert!(bench.controller.step());
    };
    assert_eq!(result, Err(DiskError::Device(WRITE_FAULT.into())));
    assert!(!bench.controller.step());
    assert_eq!(bench.run(DiskOp::Flush), Ok(()));
}

#[test]
fn starting_leaves_the_admin_queue_as_the_guest_expects_whatever_its_shape() {
    let shapes = [(2, 2), (32, 32), (64, 2), (5, 7), (2, 256)];
    for ((sq_entries, cq_entries), msi_x) in shapes.into_iter().zip([false, true].repeat(3)) {
        let mut bench = booted();
        bench.disable();
        bench.configure(lostwax_sim::nvme::pci::Setting::MsiX(msi_x));
        bench.controller.ram.put(0, &[0xFF; 2 * PAGE as usize]);
        bench.enable(Queue::new(0, sq_entries, cq_entries));
        assert_eq!(bench.controller.queues().0, [0, OUR_QUEUE]);
        assert_eq!(bench.controller.ram.get(0, 4096), [0xFF; 4096]);
        assert_eq!(bench.answers(0), []);
        assert_eq!(bench.controller.take_interrupts(), []);
        for _ in 0..2 * cq_entries + 1 {
            assert_eq!(bench.ask(Entry::admin(ABORT, &[])), Ok(1));
            assert_eq!(bench.controller.take_interrupts(), [0]);
        }
    }
}

#[test]
fn the_firmware_takes_over_from_us_and_has_its_two_queues_unasked() {
    let mut bench = Bench::new(Model::default(), 512);
    assert_eq!(bench.run(DiskOp::Flush), Ok(()));
    let data = begin_write(&mut bench);
    assert_eq!([CC, CSTS, AQA, ASQ, ACQ].map(|it| bench.read(it)), [0; 5]);
    bench.disable();
    bench.enable(Queue::new(0, 2, 2));
    bench.create(Queue::new(1, 2, 2), None);
    bench.create(Queue::new(2, 64, 256), None);
    for lba in 0..5 {
        assert_eq!(access_of(&mut bench, sector(READ, lba)).len(), 1);
    }
    assert_eq!(bench.finish(), Ok(()));
    assert_eq!(bench.root.peek(OURS), data);
}
