//! Frames in and frames out, written byte by byte as the specification draws them.

use proptest::collection::vec;
use proptest::prelude::*;

use super::target::{Port, Request, Target};
use crate::export::disk::{CHUNK, Fault};
use crate::export::memory::{Memory, SIZE};
use crate::export::meters::Meters;

const OURS: [u8; 6] = [2, 0, 0, 0, 0, 1];
const THEIRS: [u8; 6] = [2, 0, 0, 0, 0, 2];
const ALL: [u8; 6] = [0xff; 6];
const TAG: [u8; 4] = *b"tag!";
/// Shelf 258, slot 3.
const HERE: [u8; 3] = [1, 2, 3];
const SECTORS: u64 = SIZE.div_ceil(512);

struct Shelf {
    disk: Memory,
    port: Port,
    meters: Meters,
}

impl Shelf {
    fn new(size: u64, mtu: usize) -> Self {
        Self {
            disk: Memory::new("debian", size),
            port: Port { mac: OURS, mtu },
            meters: Meters::new("aoe"),
        }
    }

    fn target(&self) -> Target<'_> {
        Target {
            port: self.port,
            address: "258.3".parse().unwrap(),
            disk: &self.disk,
            meters: &self.meters,
        }
    }

    fn answer(&self, frame: &[u8]) -> Option<Vec<u8>> {
        let (target, request) = (self.target(), Request::parse(frame, self.port)?);
        let answer = request
            .is_for(target.address)
            .then(|| target.answer(&request))??;
        assert!((60..=14 + self.port.mtu).contains(&answer.len()));
        assert_eq!(answer[..14], [&frame[6..12], &OURS, &[0x88, 0xa2]].concat());
        assert_eq!(answer[14], if answer[15] == 0 { 0x18 } else { 0x1c });
        assert_eq!(answer[16..24], [&HERE, &frame[19..24]].concat());
        Some(answer)
    }

    /// The AoE error, ATA's error and status, and the data.
    fn ata(&self, flags: u8, command: u8, lba: u64, sectors: u8) -> Option<([u8; 3], Vec<u8>)> {
        let registers = [
            &[flags, 0, sectors, command],
            &lba.to_le_bytes()[..6],
            &[0; 2],
        ]
        .concat();
        let answer = self.answer(&frame(OURS, HERE, 0, &registers))?;
        Some(([15, 25, 27].map(|at| answer[at]), answer[36..].into()))
    }
}

const DONE: [u8; 3] = [0, 0, 0x40];
const BAD_ARGUMENT: [u8; 3] = [2, 0, 0];
const ABORTED: [u8; 3] = [0, 0x04, 0x41];
const NO_SUCH_SECTOR: [u8; 3] = [0, 0x10, 0x41];
const UNCORRECTABLE: [u8; 3] = [0, 0x40, 0x41];

fn frame(to: [u8; 6], address: [u8; 3], command: u8, arguments: &[u8]) -> Vec<u8> {
    let kind = [0x88, 0xa2, 0x10, 0];
    [
        &to[..],
        &THEIRS,
        &kind,
        &address,
        &[command],
        &TAG,
        arguments,
    ]
    .concat()
}

fn query(kind: u8, text: &str) -> Vec<u8> {
    [&[0, 0, 0, 0, 0, kind, 0, text.len() as u8], text.as_bytes()].concat()
}

#[test]
fn discovery_and_the_announcement_give_the_name_and_the_sectors_that_fit() {
    for (mtu, sectors) in [(1500, 2), (1558, 3), (9000, 17), (200_000, 255)] {
        let shelf = Shelf::new(SIZE, mtu);
        let answer = shelf
            .answer(&frame(ALL, [0xff; 3], 1, &query(0, "")))
            .unwrap();
        assert_eq!(
            answer[24..38],
            [&[0, 32, 0, 1, sectors, 0x10, 0, 6], &b"debian"[..]].concat()
        );
        let unasked = [&ALL, &answer[6..20], &[0; 4], &answer[24..]].concat();
        assert_eq!(shelf.target().announcement(), unasked);
    }
}

#[test]
fn the_config_string_can_be_tested_and_not_set() {
    for (kind, text, error) in [
        (1, "debian", Some(0)),
        (1, "deb", None),
        (2, "deb", Some(0)),
        (2, "debian 12", None),
        (3, "mine", Some(4)),
        (4, "mine", Some(4)),
        (5, "", Some(2)),
    ] {
        let answer = Shelf::new(SIZE, 1500).answer(&frame(OURS, HERE, 1, &query(kind, text)));
        assert_eq!(answer.map(|it| it[15]), error, "{kind} {text}");
    }
}

#[test]
fn frames_for_others_get_no_answer_and_unknown_ones_an_error() {
    let error_with = |at: usize, byte| {
        let mut frame = frame(OURS, HERE, 1, &query(0, ""));
        frame[at] = byte;
        Shelf::new(SIZE, 1500).answer(&frame).map(|it| it[15])
    };
    // Another station, a group as the sender, another protocol, a response, shelf and slot.
    for (at, byte) in [(5, 9), (6, 3), (13, 0), (14, 0x18), (17, 9), (18, 9)] {
        assert_eq!(error_with(at, byte), None, "byte {at}");
    }
    assert_eq!(error_with(18, 0xff), Some(0));
    assert_eq!(error_with(14, 0x20), Some(5));
    assert_eq!(error_with(19, 2), Some(1));
    let read_all = frame(ALL, [0xff; 3], 0, &[0, 0, 1, 0x20, 0, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(Shelf::new(SIZE, 1500).answer(&read_all), None);
}

#[test]
fn identify_counts_a_short_last_sector_and_more_than_28_bits() {
    for (size, lba28, lba48) in [
        (SIZE, SECTORS as u32, SECTORS),
        (1 << 41, (1 << 28) - 1, 1 << 32),
    ] {
        let (outcome, page) = Shelf::new(size, 1500).ata(0, 0xec, 0, 1).unwrap();
        assert_eq!((outcome, page.len()), (DONE, 512));
        assert_eq!(page[120..124], u32::to_le_bytes(lba28));
        assert_eq!(page[200..208], u64::to_le_bytes(lba48));
        assert_eq!(&page[54..70], b"oLtsaw xedibna  ");
    }
}

#[test]
fn an_address_has_28_bits_or_48() {
    let shelf = Shelf::new(1 << 41, 1500);
    for (flags, command, sector) in [(0, 0x20, 0x0123_4567), (0x40, 0x24, 0xe123_4567)] {
        let expected = shelf.disk.bytes(sector * 512..(sector + 2) * 512);
        assert_eq!(
            shelf.ata(flags, command, 0xe123_4567, 2),
            Some((DONE, expected))
        );
    }
}

#[test]
fn the_last_sector_is_filled_up_with_zeros() {
    let shelf = Shelf::new(SIZE, 1500);
    let expected = [shelf.disk.bytes(SIZE - 488..SIZE), vec![0; 24]].concat();
    assert_eq!(shelf.ata(0, 0x20, SECTORS - 1, 1), Some((DONE, expected)));
    assert_eq!(
        shelf.ata(0, 0x20, SECTORS - 1, 2).unwrap().0,
        NO_SUCH_SECTOR
    );
}

#[test]
fn writes_are_aborted_and_flushes_succeed() {
    let outcome = |flags, command| Shelf::new(SIZE, 1500).ata(flags, command, 0, 1).unwrap().0;
    for (flags, command) in [(1, 0x30), (0x41, 0x34), (0, 0x30), (1, 0x20), (0, 0x06)] {
        assert_eq!(outcome(flags, command), ABORTED);
    }
    assert_eq!([0xe5, 0xe7, 0xea].map(|it| outcome(0, it)), [DONE; 3]);
}

#[test]
fn damage_is_a_media_error_and_an_outage_a_lost_frame() {
    let shelf = Shelf::new(SIZE, 1500);
    *shelf.disk.faults.lock() = vec![(1, Fault::Damaged), (1, Fault::Outage)];
    let read = || shelf.ata(0, 0x20, CHUNK / 512 - 1, 2);
    assert_eq!(read(), Some((UNCORRECTABLE, vec![0; 24])));
    assert_eq!(read(), None);
    assert_eq!(read().unwrap().0, DONE);
}

proptest! {
    #[test]
    fn any_read_gets_the_true_bytes_or_the_right_error(
        mtu in 534..10_000_usize,
        lba in prop_oneof![0..SECTORS, SECTORS - 20..SECTORS + 2, 0..1_u64 << 48],
        sectors in 0..20_u8,
    ) {
        let shelf = Shelf::new(SIZE, mtu);
        let (outcome, data) = shelf.ata(0x40, 0x24, lba, sectors).unwrap();
        let end = lba + u64::from(sectors);
        if sectors == 0 || 22 + 512 * usize::from(sectors) > mtu {
            prop_assert_eq!(outcome, BAD_ARGUMENT);
        } else if end > SECTORS {
            prop_assert_eq!(outcome, NO_SUCH_SECTOR);
        } else {
            prop_assert!(outcome == DONE && data == shelf.disk.bytes(lba * 512..end * 512));
        }
    }

    /// `Shelf::answer` checks the form.
    #[test]
    fn any_frame_gets_a_well_formed_answer_or_none(
        command in 0..3_u8,
        arguments in vec(prop_oneof![0..5_u8, any::<u8>()], 0..40),
        cut in 0..80_usize,
    ) {
        let mut frame = frame(OURS, HERE, command, &arguments);
        frame.truncate(cut);
        let answer = Shelf::new(SIZE, 1500).answer(&frame);
        prop_assert!(command == 1 || answer.is_some() == (cut >= 24));
    }
}
