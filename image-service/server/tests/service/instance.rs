//! An instance with a little memory, and a node's end of the stream that carries it.

use std::ops::Range;

use lostwax_hal::Part;
use lostwax_migrate::{
    BLOCK_BYTES, FORMAT, Firmware, Instance, Machine, Offer, Packer, Record, Space,
};
use lostwax_wire::{Errand, Role, Stage, Step};
use serde_json::{Value, json};

use crate::disks::{MIB, bootable, noise};
use crate::harness::{Deployed, Service};
use crate::node::{DISK_BYTES, Node, disk};
use crate::residents::at;
use crate::transfer::{Call, Transfer};

/// The first two share a chunk, and the last is long enough to need a `Sync`.
pub const RAM: [Range<u64>; 3] = [0x1000..0x3000, 0x5000..0x2_1000, 4096 * MIB..4400 * MIB];
/// Of each range, only the start is not zeros.
const USED_BYTES: u64 = 0x1_C000;

pub fn offer(has_instance: bool) -> Offer {
    let instance = Instance {
        machine: Machine {
            cpu_model: "Test".into(),
            cpu_features: Vec::new(),
            apic_ids: vec![0, 1],
            acpi: Vec::new(),
            devices: Vec::new(),
        },
        ram: RAM.into(),
        lodging: 0..0,
        trampoline: 0,
        firmware: Firmware {
            build: Vec::new(),
            gate: 0,
            mappings: Vec::new(),
        },
        variables: Vec::new(),
        // The second never comes, as with a CPU that the OS has not started.
        parts: vec![(part().name, 1), ("cpu 1".into(), 1)],
    };
    let instance = has_instance.then_some(instance);
    Offer {
        disk: disk(),
        instance,
    }
}

pub fn part() -> Part {
    let (name, bytes) = ("cpu 0".into(), noise("registers", 70_000));
    Part {
        name,
        version: 1,
        bytes,
    }
}

/// What the start of a range holds in the end: its second page has been zeroed.
fn memory(range: &Range<u64>) -> Vec<u8> {
    let bytes = USED_BYTES.min(range.end - range.start);
    let mut pages = noise(&range.start.to_string(), bytes as usize);
    pages[0x1000..0x2000].fill(0);
    pages
}

pub fn whole_disk() -> Vec<u8> {
    let mut disk = bootable();
    disk.resize(DISK_BYTES as usize - 512, 0);
    [disk, noise("last sector", 512)].concat()
}

pub fn write(call: &mut Call, space: Space, mut offset: u64, mut bytes: &[u8]) {
    let mut packer = Packer::default();
    while !bytes.is_empty() {
        let (record, length) = packer.pack(space, offset, bytes);
        call.send(&record);
        (offset, bytes) = (offset + length as u64, &bytes[length..]);
    }
}

pub fn zeros(space: Space, offset: u64, bytes: u64) -> Record<'static> {
    Record::Zeros {
        space,
        offset,
        bytes,
    }
}

pub fn offered(service: &Service, errand: &Errand, offer: &Offer) -> Call {
    let mut call = Call::place(service, errand).unwrap();
    call.exchange(&Record::Offer(FORMAT, offer.to_bytes()), &Record::Accept);
    call
}

pub fn request(kind: &str, of: &Deployed, name: &str) -> Value {
    json!({"kind": kind, "source": of.credentials.deployment.to_string(), "name": name})
}

/// Takes one in two rounds, of which the second replaces all of the first.
pub fn checkpoint(service: &Service, of: &Deployed, node: &mut Node, name: &str) -> Transfer {
    let transfer = Transfer::create(service, &request("checkpoint", of, name));
    let errand = node.errand();
    assert_eq!(errand.role, Role::Checkpoint);
    let mut call = offered(service, &errand, &offer(true));
    for range in &RAM {
        let stale = noise("stale", memory(range).len());
        write(&mut call, Space::Memory, range.start, &stale);
        let used = range.start + stale.len() as u64;
        if used < range.end {
            call.send(&zeros(Space::Memory, used, range.end - used));
        }
    }
    write(
        &mut call,
        Space::Disk,
        8 * MIB - 512,
        &noise("stale", 150_016),
    );
    call.exchange(&Record::Sync, &Record::Synced);
    for range in &RAM {
        write(&mut call, Space::Memory, range.start, &memory(range));
    }
    write(&mut call, Space::Disk, 0, &whole_disk());
    call.send(&Record::Part(part()));
    call.exchange(&Record::End, &Record::Ready);
    drop(call);
    node.verdict(transfer.progress(Step::Resumed, 2));
    // It is not sent on the same errand again.
    node.report(at(Stage::Resident));
    assert_eq!(transfer.await_end(service)["state"], "committed");
    transfer
}

/// Takes a restore up to its `Go`, and checks every byte of it.
pub fn fetch(service: &Service, errand: &Errand) {
    let mut call = Call::place(service, errand).unwrap();
    let expected = Record::Offer(FORMAT, offer(true).to_bytes());
    assert_eq!(call.receive(), Ok(expected));
    call.send(&Record::Accept);
    let whole = (Space::Disk, 0..DISK_BYTES, whole_disk());
    let ranges = RAM.map(|range| (Space::Memory, range.clone(), memory(&range)));
    let mut buffer = vec![0; BLOCK_BYTES];
    for (space, range, start) in [whole].into_iter().chain(ranges) {
        let (mut at, mut got) = (range.start, vec![0; start.len()]);
        while at < range.end {
            let (is_of, offset, bytes) = match call.receive().unwrap() {
                Record::Data(block) => {
                    let bytes = block.unpack(&mut buffer).unwrap();
                    got[(at - range.start) as usize..][..bytes.len()].copy_from_slice(bytes);
                    (block.space, block.offset, bytes.len() as u64)
                }
                Record::Zeros {
                    space,
                    offset,
                    bytes,
                } => (space, offset, bytes),
                other => {
                    assert_eq!(other, Record::Sync);
                    call.send(&Record::Synced);
                    continue;
                }
            };
            assert_eq!((is_of, offset), (space, at));
            at += bytes;
        }
        assert!(at == range.end && got == start, "{range:?}");
    }
    assert_eq!(call.receive(), Ok(Record::Part(part())));
    assert_eq!(call.receive(), Ok(Record::End));
    call.send(&Record::Ready);
    assert!(matches!(
        call.receive(),
        Ok(Record::Go { elapsed_us: 0, .. })
    ));
}
