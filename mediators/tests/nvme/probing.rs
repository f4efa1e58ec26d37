//! Finding namespaces, and refusing what cannot be mediated.

use lostwax_hal::{Attachment, DiskInfo, DiskOp, Window};
use lostwax_mediators::PciId;
use lostwax_mediators::storage::nvme::Refusal;
use lostwax_mediators::storage::{self, Probe};
use lostwax_sim::clock::FakeClock;
use lostwax_sim::medium::Medium;
use lostwax_sim::nvme::controller::Controller;

use super::*;

fn controller(model: Model, sector_sizes: &[u32]) -> Controller {
    let medium = |&sector_bytes: &u32| Medium::new(1 << 30, sector_bytes, true);
    let namespaces = sector_sizes.iter().map(medium).collect();
    Controller::new(model, namespaces, FakeClock::default())
}

fn found(controller: &Controller) -> Vec<Result<DiskInfo, Refusal>> {
    let disks = controller.probe().into_iter();
    disks.map(|disk| Ok(disk?.info().clone())).collect()
}

#[test]
fn each_active_namespace_is_a_disk_with_or_without_a_list_of_them() {
    let disk = |namespace, sector_bytes| DiskInfo {
        serial: "root".into(),
        model: "Simulated NVMe".into(),
        wwn: Some(0x5254_0000_0000_0000 + u128::from(namespace)),
        bytes: 1 << 30,
        sector_bytes,
        rotational: false,
        attachment: Attachment::Nvme { namespace },
    };
    for lists_namespaces in [true, false] {
        let model = Model {
            lists_namespaces,
            ..Model::default()
        };
        let controller = controller(model, &[512, 4096]);
        assert_eq!(found(&controller), [Ok(disk(1, 512)), Ok(disk(2, 4096))]);
        assert_eq!(controller.read(CSTS), 0);
        assert!(controller.take_log().iter().all(|(queue, _)| *queue == 0));
    }
}

#[test]
fn unusual_formats_are_refused_by_name_and_the_other_namespaces_kept() {
    let model = Model {
        with_metadata: Some(1),
        ..Model::default()
    };
    let disks = found(&controller(model, &[512, 8192, 512]));
    assert_eq!(disks[0], Err(Refusal::Metadata { namespace: 1 }));
    assert_eq!(disks[1], Err(Refusal::SectorSize { namespace: 2 }));
    assert!(disks[2].is_ok());
}

#[test]
fn three_queue_pairs_are_enough_and_two_are_refused() {
    let with = |queues| Model {
        queues,
        ..Model::default()
    };
    let refused = controller(with(2), &[512]);
    assert_eq!(found(&refused), [Err(Refusal::FewQueues(2))]);
    assert_eq!(refused.read(CSTS), 0);

    let mut bench = booted_with(with(3), 512);
    assert_eq!(bench.run(DiskOp::Flush), Ok(()));
    assert_eq!(bench.controller.queues().0, [0, 1, 2, 3]);
}

#[test]
fn a_controller_that_does_nothing_is_refused() {
    let controller = controller(Model::default(), &[512]);
    controller.set_free_running(false);
    assert_eq!(found(&controller), [Err(Refusal::Silent)]);
}

#[test]
fn the_table_of_drivers_knows_it_and_an_msi_x_bar_is_trapped_too() {
    let id = PciId {
        vendor: 0x1B36,
        device: 0x0010,
        class: 0x01,
        subclass: 0x08,
        interface: 0x02,
    };
    let probe: Probe<_, _, _> = storage::driver_for(id).unwrap();
    for (table_bar, bars) in [(0, &[0][..]), (4, &[0, 4])] {
        let model = Model {
            table_bar,
            ..Model::default()
        };
        let it = controller(model, &[512]);
        let disks = probe(&it.function(), it.ram.clone(), it.clock.clone());
        let windows: Vec<_> = bars.iter().copied().map(Window::Bar).collect();
        assert_eq!(disks[0].as_ref().unwrap().windows(), windows);
    }
}

#[test]
fn only_the_mediator_in_use_starts_the_controller_and_dropping_it_stops_that() {
    let controller = controller(Model::default(), &[512, 512]);
    let mut disks = controller.probe();
    let mut second = disks.remove(1).unwrap();
    second.start(DiskOp::Flush);
    assert!((0..20).any(|_| second.poll().is_ready()));
    assert_eq!(controller.take_log().last().unwrap().1.0[1], 2);

    drop(disks);
    assert_eq!(controller.read(CSTS), CSTS_RDY);
    drop(second);
    assert_eq!(controller.read(CSTS), 0);
}
