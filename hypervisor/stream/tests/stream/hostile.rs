//! Whatever is on the disk or comes from the service: an error or the truth, and never a panic.

use lostwax_hal::{Access, DiskOp, Span};
use lostwax_stream::StartError;
use lostwax_wire::{Blob, CHUNK_BYTES, ChunkIndex, ChunkRange, Encoding, Plan};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::resume::{PAGE_BYTES, forge, interrupted};
use crate::sim::{Act, CHUNK, Machine, SECOND, SMALL, chunks, overlap};

/// Which copy of the map, where in it, and the bytes that land there.
fn scribble() -> impl Strategy<Value = (usize, usize, Vec<u8>)> {
    let at = prop_oneof![0..40_usize, 0..PAGE_BYTES - 12];
    (0..2_usize, at, vec(any::<u8>(), 1..=8))
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![8 => 0..33_u64, 1 => any::<u64>(), 1 => Just(u64::MAX), 1 => Just(1 << 48)]
}

/// The true plan with a few of its numbers changed, since a random one is hardly ever accepted.
fn plan() -> impl Strategy<Value = Plan> {
    vec((0..7, 0..3_usize, number()), 1..3).prop_map(|edits| {
        let mut plan = SMALL.plan.clone();
        for (field, n, value) in edits {
            let first = ChunkIndex(value);
            match field {
                0 => plan.content[n].first = first,
                1 => plan.content[n].count = value,
                2 => plan.content.insert(n, ChunkRange { first, count: 0 }),
                3 => plan.map.first = first,
                4 => plan.map.count = value,
                5 => plan.tables.insert(n.min(plan.tables.len()), first),
                _ => plan.tables.truncate(n),
            }
        }
        plan
    })
}

fn hole_page() -> impl Strategy<Value = Blob> {
    let sound = vec(any::<u8>(), 16)
        .prop_map(|bytes| Blob::encode(bytes.repeat(CHUNK_BYTES / 16).first_chunk().unwrap()));
    let encoding = prop_oneof![Just(Encoding::Raw), Just(Encoding::Lz4)];
    let junk = (encoding, vec(any::<u8>(), 1..200));
    prop_oneof![
        sound,
        junk.prop_map(|(encoding, bytes)| Blob { encoding, bytes })
    ]
}

/// A machine whose service has the same bytes for every chunk.
fn with_any_chunk() -> Machine {
    let machine = Machine::new(&SMALL);
    let store = (0..31).map(|chunk| (chunk, SMALL.data[&1].clone()));
    machine.server().store = store.collect();
    machine
}

fn written(machine: &Machine) -> impl Iterator<Item = Span> {
    machine
        .take_trace()
        .into_iter()
        .filter_map(|act| match act {
            Act::Disk(DiskOp::Write(span) | DiskOp::Zero(span)) => Some(span),
            _ => None,
        })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn a_damaged_map_stops_the_boot_or_is_truthful(scribbles in vec(scribble(), 1..4)) {
        let mut machine = interrupted();
        for (copy, at, bytes) in &scribbles {
            machine.disk.tamper(SMALL.map_page(0)[*copy].offset + *at as u64, bytes);
        }
        match machine.boot() {
            Ok(()) => {
                machine.finish();
                machine.check_bare([SMALL.whole()]);
            }
            Err(error) => {
                prop_assert!(matches!(error, StartError::MapLost(_)));
                prop_assert!(scribbles.iter().any(|other| other.0 != scribbles[0].0));
                prop_assert_eq!(written(&machine).count(), 0);
            }
        }
    }

    /// A right checksum can vouch for a lie, but the copy must still end, and stay in the view.
    #[test]
    fn a_forged_map_stops_the_boot_or_lets_the_copy_end(scribbles in vec(scribble(), 1..4)) {
        let mut machine = interrupted();
        for (copy, at, bytes) in scribbles {
            forge(&mut machine, SMALL.map_page(0)[copy], at, &bytes);
        }
        if machine.boot().is_ok() {
            machine.finish();
            let status = machine.server().status;
            prop_assert_eq!(status.filled_bytes, status.total_bytes);
        }
        prop_assert!(written(&machine).all(|span| !overlap(span, chunks(10, 2))));
    }

    #[test]
    fn any_plan_is_refused_or_kept_to(plan in plan()) {
        let mut machine = with_any_chunk();
        machine.server().plan = plan.clone();
        let result = machine.boot();
        if result.is_ok() {
            machine.finish();
        } else {
            prop_assert_eq!(&result, &Err(StartError::Nonsense));
        }
        let ranges = || plan.content.iter().chain([&plan.map]);
        for span in written(&machine) {
            let mut touched = (span.offset / CHUNK..span.end().div_ceil(CHUNK)).map(ChunkIndex);
            prop_assert!(result.is_ok());
            prop_assert!(touched.all(|chunk| ranges().any(|range| range.contains(chunk))));
        }
    }

    #[test]
    fn any_page_of_holes_is_refused_or_lets_the_copy_end(page in hole_page()) {
        let mut machine = with_any_chunk();
        machine.server().hole_pages = vec![page];
        match machine.boot() {
            Ok(()) => machine.finish(),
            Err(error) => prop_assert_eq!(error, StartError::Nonsense),
        }
        prop_assert!(written(&machine).all(|span| !overlap(span, chunks(10, 2))));
    }

    #[test]
    fn any_profile_leaves_the_disk_right(profile in vec(number(), 0..40)) {
        let mut machine = Machine::new(&SMALL);
        let profile: Vec<_> = profile.into_iter().map(|chunk| chunk as u32).collect();
        machine.server().offer_profile(&profile);
        machine.boot().unwrap();
        machine.submit(Access::Read(chunks(1, 3)));
        machine.run_for(SECOND / 50);
        machine.finish();
        machine.check_bare([SMALL.whole()]);
    }
}
