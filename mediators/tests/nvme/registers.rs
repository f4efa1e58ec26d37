//! The registers as the guest sees them.

use lostwax_hal::Width;
use lostwax_mediators::storage::Place;
use lostwax_sim::nvme::controller::register;
use lostwax_sim::nvme::pci::TABLE;
use lostwax_sim::nvme::queue::Queue;
use lostwax_sim::ram::RAM_BYTES;

use super::*;

#[test]
fn memory_in_the_controller_large_pages_and_subsystem_resets_are_hidden() {
    let mut bench = booted();
    let real = [CAP, CAP_HIGH, VS].map(|it| bench.controller.read(it));
    let shown = [real[0] | CAP_CQR, real[1] & !CAP_EXTRAS, real[2]];
    assert_eq!([CAP, CAP_HIGH, VS].map(|it| bench.read(it)), shown);
    assert_eq!([CMBLOC, CMBSZ, PMRCAP].map(|it| bench.read(it)), [0; 3]);
    // The controller panics at any of these.
    for offset in [NSSR, CMBMSC, PMRCTL] {
        bench.write(offset, u32::from_be_bytes(*b"NVMe"));
    }
}

#[test]
fn a_start_that_we_could_not_follow_is_a_fatal_error_until_the_next_reset() {
    let endless_laps = (AQA, 256 << 16 | 254);
    let large_pages = (CC, CC_SIZES | 1 << 7);
    for (offset, value) in [
        (ASQ, RAM_BYTES as u32),
        (ACQ + 4, 1),
        (AQA, 0),
        large_pages,
        endless_laps,
    ] {
        let mut bench = booted();
        bench.disable();
        bench.write(offset, value);
        let config = bench.read(CC);
        bench.write(CC, config | CC_EN);
        bench.turn();
        assert_eq!(bench.read(CSTS), CSTS_CFS);
        assert_eq!(bench.controller.read(CC) & CC_EN, 0);
        bench.disable();
        bench.boot();
    }
}

#[test]
fn a_driver_may_start_it_with_one_byte_and_set_the_entry_sizes_later() {
    let mut bench = Bench::new(Model::default(), 512);
    for (offset, value) in Queue::new(0, 4, 4).placement() {
        bench.write(offset, value);
    }
    let byte = |offset| Place {
        width: Width::Byte,
        ..register(offset)
    };
    bench.write_at(byte(CC), CC_EN);
    bench.until(|bench| (bench.read(CSTS) == CSTS_RDY).then_some(()));
    assert_eq!(bench.read(CC), CC_EN);
    bench.write_at(byte(CC + 2), CC_SIZES >> 16);
    assert_eq!(bench.read(CC), CC_SIZES | CC_EN);
    assert_eq!(bench.mediator.guest_read(byte(CC + 2)), Ok(CC_SIZES >> 16));
    assert_eq!(bench.run(DiskOp::Flush), Ok(()));
}

#[test]
fn an_io_command_takes_two_doorbell_writes_at_any_stride_and_neither_waits() {
    for doorbell_stride in [0, 2] {
        let model = Model {
            doorbell_stride,
            ..Model::default()
        };
        let mut bench = booted_with(model, 512);
        begin_write(&mut bench);
        let queue = bench.queues.get_mut(&2).unwrap();
        queue.push(&bench.controller.ram, sector(READ, 1));
        bench.gate.on(0, |_| Verdict::Pass);
        let controller = bench.controller.clone();
        for doorbell in [
            controller.submission_doorbell(2),
            controller.completion_doorbell(2),
        ] {
            assert!(bench.mediator.is_doorbell(doorbell));
            assert_eq!(bench.mediator.guest_write(doorbell, 1), Ok(()));
            bench.turn();
        }
        assert_eq!(controller.take_interrupts(), [2]);
        assert!(!bench.mediator.is_doorbell(register(CSTS)));
        assert!(!bench.mediator.is_doorbell(register(TABLE)));
    }
}
