use std::sync::LazyLock;

use crc::{CRC_32_ISCSI, Crc};
use lostwax_hal::{Access, DiskOp, Span};

use crate::sim::{
    Act, CHUNK, DEPLOYMENT, Machine, SECOND, SMALL, Survivors, View, chunks, sectors, write,
    write_fua,
};

pub const PAGE_BYTES: usize = 4096;
const SLOTS_PER_PAGE: u64 = 508 * 64;

type Harm = fn(&mut Machine, Span);

/// A machine that is off. Its guest wrote to chunk 1 and read chunks 6 and 12.
pub fn interrupted() -> Machine {
    let mut machine = Machine::booted(&SMALL);
    machine.read(chunks(6, 1));
    machine.read(chunks(12, 1));
    machine.perform(write_fua(sectors(1, 5, 1)));
    machine.after_power_cut(Survivors::None)
}

/// Edits a page of the map, and then makes its checksum right.
pub fn forge(machine: &mut Machine, page: Span, at: usize, bytes: &[u8]) {
    let mut body = machine.disk.medium.peek(page);
    body.truncate(PAGE_BYTES - 4);
    body[at..][..bytes.len()].copy_from_slice(bytes);
    body.extend(Crc::<u32>::new(&CRC_32_ISCSI).checksum(&body).to_le_bytes());
    machine.disk.tamper(page.offset, &body);
}

/// Flips the bit that stands for chunk 2.
fn damage(machine: &mut Machine, page: Span) {
    let byte = machine.disk.medium.peek(page)[28];
    machine.disk.tamper(page.offset + 28, &[byte ^ 1 << 2]);
}

fn assert_stops(mut machine: Machine, cause: &str) {
    let error = machine.boot().unwrap_err().to_string();
    assert!(
        error.contains(cause) && error.contains("rebuild"),
        "{error}"
    );
    let is_read = |act: &Act| matches!(act, Act::Disk(DiskOp::Read(_)));
    assert!(machine.take_trace().iter().all(is_read));
}

/// As the first release wrote it for [`interrupted`]. It must never change.
fn first_map_page() -> Vec<u8> {
    let mut golden = b"LWFM\x01\0\0\0".to_vec();
    golden.extend(DEPLOYMENT.0);
    // Page 0, and then slots 1, 6 and 10.
    golden.extend([0, 0, 0, 0, 0x42, 0x04]);
    golden.resize(PAGE_BYTES - 4, 0);
    golden.extend(0x2E2B_D56A_u32.to_le_bytes());
    golden
}

#[test]
fn version_1_of_a_map_page() {
    let machine = interrupted();
    for chunk in [15, 16] {
        assert!(machine.disk.medium.peek(sectors(chunk, 0, 8)) == first_map_page());
    }
}

#[test]
fn a_copy_goes_on_from_a_map_of_the_first_release() {
    let mut machine = interrupted();
    for chunk in [15, 16] {
        machine.disk.tamper(chunk * CHUNK, &first_map_page());
    }
    machine.boot().unwrap();
    machine.finish();
    assert_eq!(machine.server().fetched, [0, 2, 7, 9, 29, 30]);
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn a_resumed_copy_fetches_only_what_the_map_lacks() {
    let mut machine = interrupted();
    machine.boot().unwrap();
    assert_eq!(machine.engine().status().filled_bytes, 3 * CHUNK);
    machine.finish();
    assert_eq!(machine.server().fetched, [0, 2, 7, 9, 29, 30]);
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn progress_becomes_durable_without_any_flush_by_the_guest() {
    let mut machine = Machine::booted(&SMALL);
    machine.server().background_copy = true;
    machine.server().store.remove(&9);
    machine.run_for(11 * SECOND);
    let mut machine = machine.after_power_cut(Survivors::None);
    machine.boot().unwrap();
    assert_eq!(machine.engine().status().filled_bytes, 12 * CHUNK);
}

#[test]
fn with_no_usable_copy_of_the_map_the_boot_stops_and_says_why() {
    let harms: [(Harm, _); 8] = [
        (
            |m, page| m.disk.tamper(page.offset, &[0; PAGE_BYTES]),
            "is missing",
        ),
        (damage, "is damaged"),
        // A slot past the last, and tables that are published before all else is filled.
        (|m, page| forge(m, page, 29, &[1 << 6]), "is damaged"),
        (|m, page| forge(m, page, 29, &[1 << 5]), "is damaged"),
        (|m, page| forge(m, page, 4, &[2]), "format version 2"),
        (|m, page| forge(m, page, 8, &[0]), "another deployment"),
        (|m, page| forge(m, page, 24, &[1]), "another deployment"),
        (|m, _| m.disk.broken = |_| true, "cannot read it"),
    ];
    for (harm, cause) in harms {
        let mut machine = interrupted();
        for page in SMALL.map_page(0) {
            harm(&mut machine, page);
        }
        assert_stops(machine, cause);
    }
}

#[test]
fn one_good_copy_is_enough_and_repairs_the_other() {
    let [first, second] = SMALL.map_page(0);
    let harms: [Harm; 2] = [damage, |m, stale| forge(m, stale, 28, &[0, 0])];
    for harm in harms {
        for (bad, good) in [(first, second), (second, first)] {
            let mut machine = interrupted();
            let sound = machine.disk.medium.peek(good);
            harm(&mut machine, bad);
            machine.boot().unwrap();
            let repaired = machine.after_power_cut(Survivors::None).disk.medium;
            assert!(repaired.peek(bad) == sound && repaired.peek(good) == sound);
            machine.read(chunks(1, 2));
        }
    }
}

#[test]
fn a_copy_that_the_disk_cannot_read_is_passed_over() {
    let mut machine = interrupted();
    machine.disk.broken = |op| op == DiskOp::Read(SMALL.map_page(0)[0]);
    machine.boot().unwrap();
    machine.read(chunks(1, 1));
    assert_eq!(machine.server().fetched, []);
}

#[test]
fn the_only_good_copy_is_not_written_until_the_other_is_durable() {
    let [first, second] = SMALL.map_page(0);
    for (bad, good) in [(first, second), (second, first)] {
        let mut machine = interrupted();
        damage(&mut machine, bad);
        machine.boot().unwrap();
        let trace = machine.take_trace();
        let [bad, good] = [bad, good].map(|page| {
            let write = Act::Disk(DiskOp::Write(page));
            trace.iter().position(|act| *act == write).unwrap()
        });
        assert!(bad < good && trace[bad..good].contains(&Act::Disk(DiskOp::Flush)));
    }
}

#[test]
fn a_new_deployment_does_not_believe_the_map_of_the_last() {
    let mut machine = Machine::new(&SMALL);
    let old = interrupted().disk.medium.peek(SMALL.map_partition());
    machine.disk.tamper(SMALL.map_partition().offset, &old);
    machine.boot().unwrap();
    let mut machine = machine.after_power_cut(Survivors::None);
    machine.boot().unwrap();
    machine.read(chunks(1, 1));
    assert_eq!(machine.server().fetched, [1]);
}

/// Its slots fill two pages exactly, so that the bit for the tables lies alone on a third.
static LARGE: LazyLock<View> = LazyLock::new(|| {
    View::new(
        2 * SLOTS_PER_PAGE - 3,
        &[0, SLOTS_PER_PAGE - 1, SLOTS_PER_PAGE],
    )
});

/// A machine that is off. Its guest wrote across the border between two pages of the map.
fn large_and_interrupted() -> Machine {
    let mut machine = Machine::booted(&LARGE);
    machine.perform(write(sectors(SLOTS_PER_PAGE - 1, 127, 2)));
    machine.perform(Access::Flush);
    machine.after_power_cut(Survivors::None)
}

#[test]
fn a_commit_writes_only_the_pages_that_changed() {
    let mut machine = Machine::booted(&LARGE);
    machine.read(chunks(SLOTS_PER_PAGE, 1));
    machine.take_trace();
    machine.perform(write_fua(chunks(SLOTS_PER_PAGE, 1)));
    let mut writes = machine.take_trace();
    writes.retain(|act| *act != Act::Disk(DiskOp::Flush));
    assert_eq!(
        writes,
        LARGE.map_page(1).map(|page| Act::Disk(DiskOp::Write(page)))
    );
}

#[test]
fn a_large_map_is_pieced_together_from_both_copies_and_completes() {
    let mut machine = large_and_interrupted();
    damage(&mut machine, LARGE.map_page(0)[0]);
    damage(&mut machine, LARGE.map_page(1)[1]);
    machine.boot().unwrap();
    machine.finish();
    machine.check_bare(LARGE.tables());
    machine.check_bare([chunks(SLOTS_PER_PAGE - 2, 4), LARGE.map_partition()]);
    let holes = [1, SLOTS_PER_PAGE + 1].map(|first| chunks(first, SLOTS_PER_PAGE - 4));
    assert!(holes.iter().all(|&span| machine.disk.medium.is_zero(span)));
}

#[test]
fn one_lost_page_of_a_large_map_stops_the_boot() {
    let mut machine = large_and_interrupted();
    for page in LARGE.map_page(1) {
        damage(&mut machine, page);
    }
    assert_stops(machine, "is damaged");
}
