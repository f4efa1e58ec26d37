//! A sender that has the key, or does not, and sends what it should not.

use std::task::Poll;

use lostwax_hal::Part;
use lostwax_migrate::{FORMAT, Failure, Link, LinkError, Node, Record, Space};
use lostwax_wire::{Role, TransferKey, Verdict};

use crate::sim::disk::{DISK_BYTES, MemoryDisk};
use crate::sim::world::{End, Side, World};
use crate::sim::{self, MIB};

fn wait<T>(end: &mut End<()>, mut step: impl FnMut(&mut End<()>) -> Poll<T>) -> T {
    loop {
        end.serve();
        if let Poll::Ready(result) = step(end) {
            return result;
        }
    }
}

/// Why the destination has refused the records.
fn refusal(key: TransferKey, records: &[Record]) -> Failure {
    let (world, errand) = (World::new(None), sim::errand(Role::Arrive));
    let mut end = End::new(&world, Side::Source, MemoryDisk::new(Vec::new()), ());
    let mut link = Link::call(errand.transfer, &key, [3; 32]);
    let mut talk = || {
        wait(&mut end, |end| link.shake(end, |_| Some(key.clone())))?;
        for record in records {
            link.push(record)?;
            wait(&mut end, |end| link.flush(end))?;
        }
        while wait(&mut end, |end| {
            link.pull(end).map_ok(|it| it != Record::Ready)
        })? {}
        Ok::<_, LinkError>(())
    };
    let outcome = sim::against(&world, || sim::live(&world, Side::Source, &mut talk));
    assert!(matches!(outcome.source, Some(Err(_))));
    assert_eq!(world.state().verdict, Verdict::Aborted);
    outcome.received.unwrap().err().unwrap()
}

fn after_offer(records: &[Record]) -> Failure {
    let offer = Record::Offer(FORMAT, sim::offer().to_bytes());
    refusal(sim::errand(Role::Arrive).key, &[&[offer], records].concat())
}

fn zeros(space: Space, offset: u64, bytes: u64) -> Record<'static> {
    Record::Zeros {
        space,
        offset,
        bytes,
    }
}

fn part(bytes: usize) -> Record<'static> {
    let (name, bytes) = ("CPU 0".into(), vec![0; bytes]);
    Record::Part(Part {
        name,
        version: 1,
        bytes,
    })
}

#[test]
fn another_key_opens_nothing() {
    assert_eq!(refusal(TransferKey([0; 32]), &[]), LinkError::Forged.into());
}

#[test]
fn a_later_format_is_named() {
    let refusal = refusal(
        sim::errand(Role::Arrive).key,
        &[Record::Offer(FORMAT + 1, Vec::new())],
    );
    assert!(refusal.to_string().contains("upgrade the receiver"));
}

#[test]
fn nothing_is_written_outside_the_instance() {
    for record in [
        zeros(Space::Memory, 4 * MIB, 4096),
        zeros(Space::Memory, 3 * MIB, 3 * MIB),
        zeros(Space::Memory, u64::MAX - 4095, 8192),
        zeros(Space::Disk, DISK_BYTES - 512, 1024),
        zeros(Space::Disk, 1, 512),
    ] {
        assert_eq!(after_offer(&[record]), LinkError::Nonsense.into());
    }
}

#[test]
fn the_state_is_bounded() {
    assert_eq!(after_offer(&[part(1), part(1)]), LinkError::Nonsense.into());
    assert_eq!(after_offer(&[part(150 << 10)]), LinkError::Nonsense.into());
}

#[test]
fn a_stream_that_leaves_the_last_tenants_memory_showing_is_refused() {
    let ram = sim::instance().ram;
    let all = ram
        .iter()
        .map(|it| zeros(Space::Memory, it.start, it.end - it.start));
    let mut records: Vec<_> = all
        .chain([zeros(Space::Disk, 0, DISK_BYTES), Record::End])
        .collect();
    assert_eq!(
        after_offer(&records),
        Failure::Refused("a part is missing".into())
    );
    records[1] = zeros(Space::Memory, MIB + 4096, 3 * MIB - 4096);
    assert_eq!(after_offer(&records), LinkError::Nonsense.into());
}
