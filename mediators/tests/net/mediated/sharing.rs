//! One card for the hypervisor and the guest.

use lostwax_hal::{Nic, Registers, Width};
use lostwax_mediators::net::Purpose;
use lostwax_sim::net::mediated::driver::*;
use lostwax_sim::net::mediated::frames::*;
use lostwax_sim::net::mediated::{Bench, MODELS};
use lostwax_sim::net::{Card, Model};

use crate::net::receive_all;

const SERVICE: Host = Host::number(100);
const PORT: u16 = 50_000;

fn hypervisor() -> Host {
    Host::number(9).at(GUEST)
}

fn shared(model: Model) -> Driver {
    Driver::load(
        Bench::new(model, Purpose::Share { mtu: 1500 }),
        Format::Legacy,
    )
}

/// Has the hypervisor ask from that address, and returns the answer that will come.
fn ask(guest: &mut Driver, from: Host) -> Vec<u8> {
    let question = from.ipv4(SERVICE, UDP, &udp(PORT, 7470, b"?"));
    guest.bench.mediator.transmit(&question);
    assert_eq!(guest.bench.card.send(), [question]);
    SERVICE.ipv4(from, UDP, &udp(7470, PORT, b"!"))
}

/// Whether the hypervisor gets a frame, and whether the guest does.
fn takers(guest: &mut Driver, frame: &[u8]) -> (bool, bool) {
    let guests = guest.receive(frame);
    let ours = receive_all(&mut guest.bench.mediator);
    assert!(guests.iter().chain(&ours).all(|it| it == frame));
    (!ours.is_empty(), !guests.is_empty())
}

#[test]
fn even_a_promiscuous_guest_never_sees_the_hypervisors_frames() {
    let mut guest = shared(Model::E1000e);
    guest.set_bits(RCTL, 0b11 << 3);
    let answer = SERVICE.ipv4(hypervisor(), UDP, &udp(7470, PORT, b"!"));
    assert_eq!(takers(&mut guest, &answer), (false, true));
    ask(&mut guest, hypervisor());
    let group = Host {
        mac: [1, 0, 0x5E, 1, 2, 3],
        ..EVERYONE
    };
    (guest.bench.mediator).accept_groups(Some([group.mac, [1, 0, 0x5E, 0, 0, 1]]));
    for ours in [answer, SERVICE.arp(hypervisor()), SERVICE.tell(group, b"")] {
        assert_eq!(takers(&mut guest, &ours), (true, false));
    }
    let same_port = SERVICE.ipv4(GUEST, UDP, &udp(7470, PORT, b""));
    for its in [same_port, SERVICE.arp(GUEST), SERVICE.ipv6(GUEST, TCP, b"")] {
        assert_eq!(takers(&mut guest, &its), (false, true));
    }
}

#[test]
fn the_two_may_lease_the_same_address() {
    let mut guest = shared(Model::E1000);
    let discover = GUEST.unaddressed().ipv4(EVERYONE, UDP, &GUEST.dhcp(1, 1));
    guest.bench.mediator.transmit(&discover);
    guest.bench.card.send();
    let offer = |transaction| SERVICE.ipv4(GUEST, UDP, &GUEST.dhcp(2, transaction));
    assert_eq!(takers(&mut guest, &offer(1)), (true, false));
    assert_eq!(takers(&mut guest, &offer(2)), (false, true));
    let answer = ask(&mut guest, GUEST);
    guest.send(&GUEST.arp(PEER));
    assert_eq!(takers(&mut guest, &answer), (true, false));
    assert_eq!(takers(&mut guest, &PEER.arp(GUEST)), (true, true));
    assert_eq!(takers(&mut guest, &PEER.tell(GUEST, b"")), (false, true));
}

#[test]
fn the_hypervisor_is_heard_whatever_the_guest_does_to_the_card() {
    let acts: [fn(&mut Driver); 5] = [
        |guest| guest.bench.write(CTRL, CTRL_RST),
        |guest| {
            [RCTL, TCTL]
                .into_iter()
                .for_each(|it| guest.bench.write(it, 0))
        },
        |guest| guest.bench.mediator.guest_configures(4, Width::Word, 0),
        |guest| guest.bench.write(0x20, 0x0420_0800),
        // It takes no frames, and more come than its ring holds.
        |guest| (0..50).for_each(|_| _ = guest.bench.card.arrive(&PEER.tell(GUEST, b""), false)),
    ];
    for act in acts {
        let mut guest = shared(Model::E1000e);
        act(&mut guest);
        let answer = ask(&mut guest, hypervisor());
        assert!(guest.bench.card.arrive(&answer, false));
        assert_eq!(receive_all(&mut guest.bench.mediator), [answer]);
    }
}

#[test]
fn the_guest_goes_on_with_its_own_rings_once_the_hypervisor_has_left() {
    for model in MODELS {
        let (mut guest, out, back) = (shared(model), GUEST.tell(PEER, b""), PEER.tell(GUEST, b""));
        let exchange = |guest: &mut Driver, times| {
            for _ in 0..times {
                assert_eq!(guest.send(&out), [&out[..]]);
                assert_eq!(guest.receive(&back), [&back[..]]);
            }
        };
        exchange(&mut guest, 5);
        (guest.bench.mediator).guest_configures(0x10, Width::Dword, 0xD000_0000);
        assert_ne!(u64::from(guest.bench.card.read(RDBAL)), RECEIVE_RING);
        guest.bench.card.arrive(&back, false);

        guest.bench.hand_back();
        assert_eq!(guest.handle(), [&back[..]]);
        assert_eq!(u64::from(guest.bench.card.read(RDBAL)), RECEIVE_RING);
        assert_eq!(guest.bench.config.read(0x10), 0xD000_0000);
        exchange(&mut guest, 2 * SLOTS);
    }
}
