//! A migration from start to end.

pub mod disk;
mod guest;
pub mod world;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use lostwax_hal::{Disk, GuestPhys, NotGuestMemory, Part};
use lostwax_migrate::{
    Destination, Device, Failure, Fence, Firmware, Instance, Landed, Machine, Offer, Receiver,
    Sender, Want,
};
use lostwax_wire::{DiskIdentity, Errand, MacAddress, Role, TransferId, TransferKey};

use disk::{DISK_BYTES, MemoryDisk};
pub use guest::{Guest, Load};
use world::{End, Killed, Side, World};

pub const MIB: u64 = 1 << 20;
pub const MEMORY_END: u64 = 6 * MIB;
const GARBAGE: u8 = 0xA5;

pub fn instance() -> Instance {
    let device = |address, device, hidden| Device {
        address,
        vendor: 0x8086,
        device,
        hidden,
    };
    Instance {
        machine: Machine {
            cpu_model: "AMD EPYC Processor".into(),
            cpu_features: vec![("CPUID 0x1.0 ECX".into(), 0xF00D)],
            apic_ids: vec![0, 1],
            acpi: vec![("the HPET at".into(), 0xFED0_0000)],
            devices: vec![
                device(0x18, 0x10D3, Some(vec![0xC000_0000])),
                device(0x20, 0x100E, None),
            ],
        },
        ram: vec![0..0x9_F000, MIB..4 * MIB, 5 * MIB..MEMORY_END],
        lodging: 4 * MIB..5 * MIB,
        trampoline: 0x9_F000,
        firmware: Firmware {
            build: vec![1],
            gate: 5 * MIB,
            mappings: Vec::new(),
        },
        variables: Vec::new(),
        parts: vec![("CPU 0".into(), 1)],
    }
}

pub fn offer() -> Offer {
    Offer {
        disk: DiskIdentity {
            bytes: DISK_BYTES,
            sector_bytes: 512,
            ..DiskIdentity::default()
        },
        instance: Some(instance()),
    }
}

pub fn errand(role: Role) -> Errand {
    Errand {
        transfer: TransferId([7; 16]),
        key: TransferKey([9; 32]),
        role,
        downtime_ms: 300,
        ignore: Vec::new(),
        dry_run: false,
    }
}

pub struct Spare {
    pub memory: Vec<u8>,
}

impl Destination for End<Spare> {
    fn listen_again(&mut self) -> bool {
        false
    }

    fn has_caller(&mut self) -> bool {
        true
    }

    fn write(&mut self, GuestPhys(at): GuestPhys, from: &[u8]) -> Result<(), NotGuestMemory> {
        self.role.memory[at as usize..][..from.len()].copy_from_slice(from);
        Ok(())
    }

    fn check(&mut self, parts: &[Part]) -> Result<(), String> {
        (parts.len() == 1)
            .then_some(())
            .ok_or("a part is missing".into())
    }
}

pub struct Outcome<S> {
    pub source: S,
    pub destination: End<Spare>,
    /// `None` if the destination was killed.
    pub received: Option<Result<Landed, Failure>>,
}

/// Runs `source` beside a destination whose memory and disk hold garbage.
pub fn against<S>(world: &Arc<World>, source: impl FnOnce() -> S) -> Outcome<S> {
    let spare = Spare {
        memory: vec![GARBAGE; MEMORY_END as usize],
    };
    let disk = MemoryDisk::new(vec![GARBAGE; DISK_BYTES as usize]);
    let mut destination = End::new(world, Side::Destination, disk, spare);
    let (source, received) = thread::scope(|scope| {
        let receiving =
            scope.spawn(|| live(world, Side::Destination, || receive(&mut destination)));
        (source(), receiving.join().unwrap())
    });
    Outcome {
        source,
        destination,
        received,
    }
}

pub fn migrate(world: &Arc<World>, load: Load) -> Outcome<End<Guest>> {
    migrate_guest(world, Guest::boot(load))
}

pub fn migrate_guest(
    world: &Arc<World>,
    (guest, disk): (Guest, MemoryDisk),
) -> Outcome<End<Guest>> {
    against(world, || {
        let mut source = End::new(world, Side::Source, disk, guest);
        live(world, Side::Source, || send(&mut source));
        source
    })
}

/// Yields `None` if the machine is killed first.
pub fn live<T>(world: &World, side: Side, life: impl FnOnce() -> T) -> Option<T> {
    let result = panic::catch_unwind(AssertUnwindSafe(|| {
        world.await_turn(side);
        life()
    }));
    world.retire(side);
    match result {
        Ok(result) => Some(result),
        Err(cause) if cause.is::<Killed>() => None,
        Err(cause) => panic::resume_unwind(cause),
    }
}

fn send(source: &mut End<Guest>) {
    let role = Role::Depart([10, 0, 0, 2].into());
    let mut sender = Sender::new(&errand(role), &offer(), [1; 32]);
    while !sender.is_done() && !sender.is_gone() {
        source.run_guest(sender.ledger());
        if sender.poll(source) == Want::Halt {
            sender.halted(source);
            source.role.was_halted(source.world.now());
        }
    }
    source.role.is_running = sender.is_done();
}

fn receive(node: &mut End<Spare>) -> Result<Landed, Failure> {
    let mut receiver = Receiver::new(&errand(Role::Arrive));
    let fence = Fence::of(node.disk.info());
    let received = receiver.greet(node, || [2; 32]).and_then(|offer| {
        fence.clear_ground(&mut node.disk)?;
        receiver.receive(node, &instance(), (MacAddress([2; 6]), offer.disk))
    });
    match &received {
        Ok(_) => fence.set(&mut node.disk, false).unwrap(),
        Err(failure) => receiver.give_up(node, failure),
    }
    received
}
