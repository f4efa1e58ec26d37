//! What a card would do to a packet is done before the packet is judged.

use lostwax_sim::net::Card;
use lostwax_sim::net::mediated::driver::*;
use lostwax_sim::net::mediated::frames::*;
use lostwax_sim::pattern;
use lostwax_wire::Rules;

use super::guest;

const IP: usize = 14;
const SEQUENCE: u32 = u32::MAX - 1500;
const FIN_PSH: u8 = 0x09;

/// The first half of a context: where each checksum starts, is stored and ends.
fn checksums(ip: [u64; 3], transport: [u64; 3]) -> u64 {
    let pack = |[start, field, end]: [u64; 3]| start | field << 8 | end << 16;
    pack(ip) | pack(transport) << 32
}

/// As Linux does it, in two buffers. Returns the frames, and where their TCP header is.
fn segment(guest: &mut Driver, is_ipv4: bool, payload: &[u8], size: u64) -> (Vec<Vec<u8>>, usize) {
    let tcp = [
        &[0; 4][..],
        &SEQUENCE.to_be_bytes(),
        &[0; 4],
        &[0x50, FIN_PSH],
        &[0; 6],
    ]
    .concat();
    let (mut header, at, addresses) = match is_ipv4 {
        true => (GUEST.ipv4(PEER, TCP, &tcp), 34, 26),
        false => (GUEST.ipv6(PEER, TCP, &tcp), 54, 22),
    };
    header.truncate(at + 20);
    let pseudo = sum(&[&header[addresses..at], &[0, TCP]].concat());
    header[at + 16..][..2].copy_from_slice(&pseudo.to_be_bytes());
    let (start, kind) = (at as u64, (1 | u64::from(is_ipv4) << 1) << 24);
    guest.post(
        checksums([14, 24, 33], [start, start + 16, 0]),
        DEXT | TSE | kind | payload.len() as u64 | (start + 20) << 40 | size << 48,
    );
    let bits = DATA | TSE | TXSM | if is_ipv4 { IXSM } else { 0 };
    guest.post_buffer(&header, bits);
    guest.post_buffer(payload, bits | EOP);
    (guest.flush(), at)
}

#[test]
fn a_large_packet_is_cut_up_and_summed() {
    // More frames than the card's ring holds, and more than one access may make.
    for (is_ipv4, size) in [(true, 1448), (false, 1428), (true, 77)] {
        let payload = pattern(1, 60_001);
        let (frames, tcp) = segment(&mut guest(), is_ipv4, &payload, size);
        assert_eq!(frames.len(), payload.len().div_ceil(size as usize));
        for (n, (frame, piece)) in frames.iter().zip(payload.chunks(size as usize)).enumerate() {
            let word = |at: usize| usize::from(u16::from_be_bytes([frame[at], frame[at + 1]]));
            let (segment, is_last) = (&frame[tcp..][..20 + piece.len()], n + 1 == frames.len());
            let sequence = SEQUENCE.wrapping_add((n as u64 * size) as u32);
            assert_eq!(segment[4..8], sequence.to_be_bytes());
            assert_eq!(segment[13], if is_last { FIN_PSH } else { 0 });
            assert_eq!(&segment[20..], piece);
            let addresses = &frame[if is_ipv4 { 26 } else { 22 }..tcp];
            let length = (segment.len() as u16).to_be_bytes();
            assert_eq!(
                sum(&[addresses, &[0, TCP], &length, segment].concat()),
                0xFFFF
            );
            if is_ipv4 {
                assert_eq!((word(IP + 2), word(IP + 4)), (20 + segment.len(), 7 + n));
                assert_eq!(sum(&frame[IP..tcp]), 0xFFFF);
            } else {
                assert_eq!(word(IP + 4), segment.len());
            }
        }
    }
}

#[test]
fn a_checksum_cannot_be_aimed_at_an_address() {
    // The sum of the last two bytes is stored, inverted, where the descriptor says.
    let frame = GUEST.tell(PEER, &[&[0; 18][..], &[!0, !3]].concat());
    let last = frame.len() as u64 - 2;
    let mut guest = guest();
    for (field, leaves) in [(40, true), (10, false), (28, false), (32, false)] {
        guest.post_buffer(&frame, EOP | IC | field << 16 | last << 40);
        let legacy = guest.flush();
        guest.post(checksums([0; 3], [last, field, 0]), DEXT);
        guest.post_buffer(&frame, EOP | DATA | TXSM);
        assert_eq!(guest.flush(), legacy);
        assert_eq!(legacy.len(), usize::from(leaves));
        assert!(legacy.iter().all(|sent| sent[40..42] == [0, 3]));
    }
    let drops = guest.bench.drops();
    assert_eq!(
        (drops.source_mac, drops.source_address, drops.destination),
        (2, 2, 2)
    );
}

#[test]
fn segmentation_cannot_count_an_address_up() {
    // It takes the destination's halves for IP's length, which this size makes 10.0, and for its id.
    let (mut guest, header, size) = (guest(), &GUEST.tell(PEER, b"")[..42], 0x0A00 + 28 - 42);
    let context = DEXT | TSE | 3 << 24 | 42 << 40 | size << 48;
    guest.post(checksums([28, 0, 0], [60, 0, 0]), context);
    guest.post_buffer(header, DATA | TSE);
    guest.post_buffer(&pattern(0, 2 * size as usize), EOP | DATA | TSE);
    let wire = guest.flush();
    assert_eq!(Vec::from_iter(wire.iter().map(|it| &it[..42])), [header]);
    assert_eq!(guest.bench.drops().destination, 1);
}

#[test]
fn a_tag_that_the_card_would_insert_is_judged_too() {
    let (mut guest, frame) = (guest(), GUEST.tell(PEER, b""));
    guest.set_bits(CTRL, CTRL_VME);
    let send = |guest: &mut Driver| {
        guest.post_buffer(&frame, EOP | VLE | 7 << 48);
        guest.flush()
    };
    assert!(send(&mut guest).is_empty());
    let vlans = vec![7];
    guest.bench.enforce(Rules { vlans, ..rules() });
    assert_eq!(send(&mut guest), [tagged(&frame, 0x8100, 7)]);

    let answer = PEER.tell(GUEST, b"");
    assert_eq!(guest.receive(&tagged(&answer, 0x8100, 7)), [answer]);
    assert_eq!(guest.tag, Some(7));
    guest.bench.write(VET, 0x9100);
    assert!(send(&mut guest).is_empty());
}

#[test]
fn a_frame_cannot_be_changed_once_it_is_checked() {
    let (mut guest, frame) = (guest(), GUEST.tell(PEER, b""));
    guest.post_buffer(&frame, EOP);
    guest.ring();
    guest.bench.ram.put(OUTGOING, &GUEST.tell(STRANGER, b""));
    assert_eq!(guest.bench.card.send(), [frame]);
}
