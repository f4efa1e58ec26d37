//! Leaving the controller to the guest.

use lostwax_mediators::storage::Busy;
use lostwax_sim::nvme::controller::EVENT;
use lostwax_sim::nvme::pci::Setting;
use lostwax_sim::nvme::queue::{Answer, Queue};

use super::*;

const GUESTS_QUEUES: [u16; 3] = [0, 1, 2];

fn request_events(bench: &mut Bench, ids: &[u16]) {
    let request = |&id: &u16| Entry::admin(ASYNC_EVENT, &[]).with_id(id);
    bench.submit(0, ids.iter().map(request));
}

/// Does what a guest does with no hypervisor.
fn natively(bench: &mut Bench, id: u16, entry: Option<Entry>) -> Vec<Answer> {
    let (controller, queue) = (&bench.controller, bench.queues.get_mut(&id).unwrap());
    if let Some(entry) = entry {
        queue.push(&controller.ram, entry);
        controller.write(controller.submission_doorbell(id).offset, queue.tail);
        controller.settle();
    }
    let answers = std::iter::from_fn(|| queue.pop(&controller.ram)).collect();
    controller.write(controller.completion_doorbell(id).offset, queue.head());
    answers
}

fn assert_works_natively(bench: &mut Bench) {
    for id in 100..170 {
        for (queue, entry) in [(0, Entry::admin(GET_LOG_PAGE, &[])), (1, sector(READ, 0))] {
            let answers = natively(bench, queue, Some(entry.with_id(id)));
            let answers: Vec<_> = answers.iter().map(|it| (it.id, it.outcome)).collect();
            assert_eq!(answers, [(id, Ok(0))]);
        }
    }
}

#[test]
fn our_queue_pair_goes_with_no_trace_while_the_guests_io_goes_on() {
    let mut bench = booted();
    request_events(&mut bench, &[0xFFFE]);
    let table = bench.controller.pci(|pci| pci.table);
    let mut commands = 0;
    pass_seconds(&bench, 1);
    while !bench.mediator.is_transparent() {
        bench.mediator.withdraw();
        bench.gate.on(0, |_| Verdict::Pass);
        bench.submit(1, [sector(READ, commands)]);
        assert_eq!(bench.answer(1, commands), Ok(0));
        assert_eq!(bench.controller.take_interrupts(), [1]);
        commands += 1;
    }
    assert!(commands > 1);
    let queues = GUESTS_QUEUES.to_vec();
    assert_eq!(bench.controller.queues(), (queues.clone(), queues));
    assert_eq!(bench.controller.pci(|pci| pci.table), table);
    assert_works_natively(&mut bench);
}

#[test]
fn events_at_any_point_of_the_laps_reach_the_guest_with_an_interrupt() {
    for (moment, count) in (0..200).zip([1, 2, 3].into_iter().cycle()) {
        let model = Model {
            seed: moment,
            ..Model::default()
        };
        let mut bench = booted_with(model, 512);
        request_events(&mut bench, &[7, 8, 9]);
        pass_seconds(&bench, 1);
        for step in 0..400 {
            bench.mediator.withdraw();
            if step == moment {
                (0..count).for_each(|_| bench.controller.raise_event());
            }
            bench.controller.step();
        }
        assert!(bench.mediator.is_transparent());
        assert_eq!(bench.controller.queues().0, GUESTS_QUEUES);
        assert!(bench.controller.take_interrupts().contains(&0));
        let (tail, events) = (bench.queues[&0].tail, natively(&mut bench, 0, None));
        assert_eq!(events.len(), count);
        for event in events {
            assert!((7..=9).contains(&event.id));
            assert_eq!((event.outcome, event.sq_head), (Ok(EVENT), tail));
        }
        if moment % 50 == 0 {
            assert_works_natively(&mut bench);
        }
    }
}

#[test]
fn a_command_that_the_guest_writes_during_the_laps_waits_and_is_not_lost() {
    // The entry that the guest writes next is ours at moments 1 and 33.
    for (moment, is_fetched) in [(0, true), (1, true), (1, false), (20, true), (33, false)] {
        let mut bench = booted();
        pass_seconds(&bench, 1);
        for _ in 0..moment {
            bench.controller.settle();
            bench.mediator.withdraw();
        }
        if is_fetched {
            bench.controller.settle();
        }
        let admin = bench.queues.get_mut(&0).unwrap();
        admin.push(&bench.controller.ram, Entry::admin(ABORT, &[]).with_id(5));
        let (doorbell, tail) = (bench.controller.submission_doorbell(0), admin.tail);
        bench.mediator.withdraw();
        assert_eq!(bench.mediator.guest_write(doorbell, tail), Err(Busy));
        bench.submit(0, []);
        assert_eq!(bench.answer(0, 5), Ok(1));
        assert_eq!(bench.controller.take_interrupts(), [0]);
        assert_eq!(bench.controller.queues().0, GUESTS_QUEUES);
    }
}

#[test]
fn a_reset_during_the_laps_gives_the_guest_its_interrupt_back() {
    let mut bench = booted();
    let table = bench.controller.pci(|pci| pci.table);
    pass_seconds(&bench, 1);
    bench.mediator.withdraw();
    bench.controller.settle();
    bench.disable();
    assert_eq!(bench.controller.pci(|pci| pci.table), table);
    assert_eq!(bench.controller.take_interrupts(), []);
    assert!(bench.mediator.is_transparent());
}

#[test]
fn the_pair_stays_where_the_guest_may_read_its_admin_queue_at_any_time() {
    let shares_the_vector = |bench: &mut Bench| bench.create(Queue::new(3, 4, 4), Some(0));
    let has_a_pin = |bench: &mut Bench| {
        bench.configure(Setting::MsiX(false));
        request_events(bench, &[7]);
    };
    let never_acknowledges = |bench: &mut Bench| bench.submit(0, [Entry::admin(ABORT, &[])]);
    let guests: [fn(&mut Bench); 3] = [shares_the_vector, has_a_pin, never_acknowledges];
    for guest in guests {
        let mut bench = booted();
        guest(&mut bench);
        bench.controller.take_log();
        bench.withdraw();
        assert_eq!(bench.controller.take_log(), []);
        natively(&mut bench, 0, None);
        assert_works_natively(&mut bench);
    }
}

#[test]
fn the_laps_wait_for_a_driver_that_has_yet_to_clear_its_completion_queue() {
    let mut bench = booted();
    bench.disable();
    bench.enable(Queue::new(0, 4, 4));
    bench.controller.take_log();
    pass_seconds(&bench, 1);
    bench.mediator.withdraw();
    bench.turn();
    assert_eq!(bench.controller.take_log(), []);

    assert_eq!(bench.ask(Entry::admin(ABORT, &[])), Ok(1));
    bench.withdraw();
    assert_eq!(bench.controller.queues(), (vec![0], vec![0]));
}

#[test]
fn the_firmwares_abandoned_admin_queue_is_never_written_even_once_msi_x_is_on() {
    for msi_x in [false, true] {
        let mut bench = Bench::new(Model::default(), 512);
        bench.enable(Queue::new(0, 2, 2));
        assert_eq!(bench.ask(Entry::admin(ABORT, &[])), Ok(1));
        let reused = pattern(3, 2 * PAGE as usize);
        bench.controller.ram.put(0, &reused);
        bench.configure(Setting::MsiX(msi_x));
        bench.controller.take_log();
        bench.withdraw();
        assert_eq!(bench.controller.take_log(), []);
        assert!(bench.controller.ram.get(0, reused.len()) == reused);
    }
}

#[test]
fn a_held_command_keeps_us_there() {
    let mut bench = booted();
    bench.submit(1, [sector(READ, 1)]);
    bench.until(|bench| {
        bench.mediator.withdraw();
        (bench.controller.queues().1 == GUESTS_QUEUES).then_some(())
    });
    (0..100).for_each(|_| bench.turn());
    assert!(!bench.mediator.is_transparent());
    bench.decide(Verdict::Served);
    assert!(bench.mediator.is_transparent());
}

#[test]
fn a_controller_that_we_started_is_left_off_with_none_of_our_addresses() {
    let mut bench = Bench::new(Model::default(), 512);
    assert_eq!(bench.run(DiskOp::Flush), Ok(()));
    assert!(!bench.mediator.is_transparent());
    bench.withdraw();
    let registers = [CSTS, AQA, ASQ, ACQ].map(|it| bench.controller.read(it));
    assert_eq!(registers, [0; 4]);
}
