//! What is particular to one model.

use lostwax_mediators::net::NicError;
use lostwax_sim::net::realtek::Realtek;
use lostwax_sim::net::virtio::{F_MAC, F_MTU, F_RING_PACKED, F_VERSION_1, Options, Virtio};

use super::*;

fn virtio(change: impl FnOnce(&mut Options)) -> (Virtio, Result<Box<dyn Nic>, NicError>) {
    let mut options = Options::default();
    change(&mut options);
    let card = Virtio::new(options);
    let nic = Model::Virtio.start(&card, 1500);
    (card, nic)
}

#[test]
fn an_rtl8139_that_is_no_c_plus_is_refused_by_name() {
    let card = Realtek::new(0x10);
    let error = (Model::Rtl8139.driver().mac)(&card.function()).unwrap_err();
    assert!(error.to_string().contains("older than the C+"), "{error}");
    assert_eq!(Model::Rtl8139.start(&card, 1500).err(), Some(error));
}

#[test]
fn a_virtio_device_that_cannot_serve_says_why_and_is_not_started() {
    type Change = fn(&mut Options);
    let cases: [(Change, &str); 8] = [
        (|it| it.config[0x41] = 0, "before virtio 1.0"),
        (|it| it.config[0x71] = 0x40, "before virtio 1.0"),
        (|it| it.features &= !F_VERSION_1, "before virtio 1.0"),
        (|it| it.config[0x54] = 0xFF, "not mapped"),
        (|it| it.features &= !F_MAC, "no MAC address"),
        (|it| it.required |= F_RING_PACKED, "feature that we lack"),
        (|it| it.queue_size = 0, "queues is missing"),
        (
            |it| (it.features, it.mtu) = (it.features | F_MTU, 1450),
            "set `mtu` to 1450 or less",
        ),
    ];
    for (change, cause) in cases {
        let (card, nic) = virtio(change);
        let error = nic.err().expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
        assert!(!card.is_running() || card.state().writes.get() == 0);
    }
}

#[test]
fn a_virtio_queue_is_as_long_as_the_device_and_our_memory_allow() {
    for (queue_size, mtu, backlog) in [(2, 1500, 1), (32768, 1500, 992), (32768, 9000, 248)] {
        let options = Options::default();
        let card = Virtio::new(Options {
            queue_size,
            ..options
        });
        let mut nic = Model::Virtio.start(&card, mtu).unwrap();
        assert_eq!(nic.backlog(), backlog);
        assert!(card.arrive(&frame(0), false));
        assert_eq!(receive_all(&mut *nic), [frame(0)]);
    }
}

#[test]
fn a_virtio_device_may_sit_on_a_buffer_while_its_indices_wrap() {
    let (card, nic) = virtio(|_| {});
    let (mut nic, held) = (nic.unwrap(), card.prefetch().unwrap());
    let (frame, mut buffer) = (frame(0), [0; 60]);
    for _ in 0..70_000 {
        assert!(card.arrive(&frame, false));
        assert_eq!(nic.receive(&mut buffer), Some(frame.len()));
    }
    card.deliver(&held, &sized(99));
    assert_eq!(receive_all(&mut *nic), [sized(99)]);
}

#[test]
fn a_virtio_buffer_that_was_never_lent_is_ignored() {
    let (card, nic) = virtio(|_| {});
    let mut nic = nic.unwrap();
    for id in [255, 256, u32::MAX] {
        card.lie(100 << 32 | u64::from(id));
    }
    assert!(card.arrive(&frame(0), false));
    assert_eq!(receive_all(&mut *nic), [frame(0)]);
}
