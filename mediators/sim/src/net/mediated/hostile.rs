//! A fenced guest that writes anything to its card, on a network that sends it anything.

use lostwax_hal::{Registers, Width};

use super::driver::{DATA, DEXT, Driver, EOP, Format, IC, TSE, TXSM, VLE};
use super::frames::{EVERYONE, GATEWAY, GUEST, Host, PEER, STRANGER, UDP, rules, udp};
use super::{Bench, MODELS};
use crate::board::config::MSI;
use crate::net::{Card, MAC, Model};
use crate::ram::RAM_BYTES;
use crate::script::Script;

/// What only a stranger says.
const SECRET: &[u8] = b"not for the guest";

/// With the rings' old aliases, the second queues, EEWR, the flow control and the packet buffer.
#[rustfmt::skip]
const REGISTERS: [usize; 40] = [
    0x0, 0x4, 0x10, 0x14, 0x18, 0x20, 0x38, 0xC0, 0xC8, 0xD0, 0xD8, 0x100, 0x110, 0x128, 0x170,
    0x400, 0x420, 0x438, 0x102C, 0x2160, 0x2168, 0x2170, 0x2800, 0x2804, 0x2808, 0x2810, 0x2818,
    0x2900, 0x3800, 0x3804, 0x3808, 0x3810, 0x3818, 0x3900, 0x3918, 0x5008, 0x5400, 0x5820, 0x5B50,
    0x1_0000,
];

/// Those that may change under a guest: the EEPROM's and the PHY's answers, CTRL_EXT, the
/// interrupts, and the places in our own rings.
const MOVING: [usize; 10] = [
    0x14, 0x18, 0x20, 0xC0, 0xC8, 0xD0, 0x2810, 0x2818, 0x3810, 0x3818,
];

/// Reads any bytes as a list of steps, and panics if anything gets past the fence or changes the card.
///
/// The card itself panics at any address that is not the hypervisor's, and at any offload.
pub fn run(input: &[u8]) {
    let script = &mut Script(input);
    let model = script.pick(&MODELS);
    let mut guest = Driver::load(Bench::fenced(model, rules()), Format::Legacy);
    let before = settings(&guest.bench);
    while !script.0.is_empty() {
        act(&mut guest, script);
        guest.bench.card.send().iter().for_each(|it| judge(it));
    }
    assert_eq!(settings(&guest.bench), before);
    let memory = guest.bench.ram.get(0, RAM_BYTES as usize);
    assert!(!memory.windows(SECRET.len()).any(|it| it == SECRET));
}

fn act(guest: &mut Driver, script: &mut Script) {
    let width = script.pick(&[Width::Byte, Width::Word, Width::Dword, Width::Dword]);
    let mediator = &mut guest.bench.mediator;
    match script.below(12) {
        0 => mediator.guest_write(script.pick(&REGISTERS), width, script.word()),
        1 => mediator.guest_write(script.pick(&REGISTERS), width, script.below(32) as u32),
        2 => mediator.guest_write(script.below(0x2_0000), width, script.word()),
        3 => _ = mediator.guest_read(script.pick(&REGISTERS), width),
        4 => mediator.guest_configures(script.below(256), width, script.word()),
        5 => guest.post(script.address(), script.number(8)),
        6 => guest.post(script.number(8) & 0x3F3F_003F_3F3F, DEXT | script.number(8)),
        7 | 8 => {
            let frame = damaged(script, GUEST, PEER);
            let kind = script.pick(&[0, IC, VLE, DATA | TXSM, DATA | TSE | TXSM]);
            let offsets = script.number(4) & 0xFFFF_3F00;
            guest.post_buffer(&frame, kind | EOP | offsets << 32);
            guest.ring();
        }
        9 => {
            _ = guest
                .bench
                .card
                .arrive(&damaged(script, PEER, GUEST), false)
        }
        10 => {
            let to = script.pick(&[GUEST, EVERYONE]);
            guest.bench.card.arrive(&STRANGER.tell(to, SECRET), false);
            guest.bench.read(0xC0);
        }
        _ => guest.reset(),
    }
}

fn damaged(script: &mut Script, from: Host, to: Host) -> Vec<u8> {
    let to = script.pick(&[to, to, GATEWAY, STRANGER]);
    let mut frame = match script.below(4) {
        0 => from.arp(to),
        1 => from.ipv6(to, script.pick(&[0, 17, 44, 58]), &udp(0x8700, 1, &[0; 40])),
        2 => from.unaddressed().ipv4(EVERYONE, UDP, &from.dhcp(1, 0)),
        _ => from.tell(to, &[0; 200]),
    };
    for _ in 0..script.below(3) {
        frame[script.below(60)] = script.below(256) as u8;
    }
    frame
}

/// The fence's promise, said again in the simplest way.
fn judge(frame: &[u8]) {
    assert_eq!(frame[6..12], MAC);
    let mut packet = &frame[12..];
    while let [0x81, 0x00, high, low, rest @ ..] = packet {
        assert_eq!((high & 0xF, *low), (0, 0), "a VLAN");
        packet = rest;
    }
    let is_allowed = |last: u8| last == 2 || last >= 128;
    let (kind, packet) = packet.split_at(2);
    let is_sound = match kind {
        [0x08, 0x00] => match packet[12..20] {
            [10, 0, 0, 1, 10, 0, 0, last] => is_allowed(last),
            [0, 0, 0, 0, 255, 255, 255, 255] | [10, 0, 0, 1, 255, 255, 255, 255] => {
                packet[9] == UDP && packet[20..24] == [0, 68, 0, 67]
            }
            _ => false,
        },
        [0x08, 0x06] => {
            matches!(packet[14..18], [10, 0, 0, 1] | [0, 0, 0, 0])
                && matches!(packet[24..28], [10, 0, 0, last] if last == 1 || is_allowed(last))
        }
        [0x86, 0xDD] => {
            let is_unicast = packet[24..39] == GUEST.v6.octets()[..15] && is_allowed(packet[39]);
            (is_unicast && packet[8..24] == GUEST.v6.octets()) || packet[24..26] == [0xFF, 2]
        }
        _ => false,
    };
    assert!(is_sound, "{frame:02x?} got out");
}

fn settings(bench: &Bench) -> Vec<u32> {
    let fixed = REGISTERS.iter().filter(|it| !MOVING.contains(it));
    let mut settings: Vec<_> = fixed.map(|&it| bench.card.state().get(it)).collect();
    let config = |offset| bench.config.read(offset);
    settings.extend([config(0x04) & 0b111, config(0x10), config(0x1C)]);
    if bench.model == Model::E1000e {
        // Its power, its MSI-X, and where its MSI goes.
        settings.extend([
            config(0xCC),
            config(0xA0),
            config(MSI + 4) >> 20,
            config(MSI + 8),
        ]);
    }
    settings
}
