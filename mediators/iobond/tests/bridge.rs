//! A board's driver on one side of the bridge and a base on the other, in separate memories.

use lostwax_iobond::data::{self, Bond, Function};
use lostwax_iobond::{Bridge, Progress};
use lostwax_virtq::*;

const RAM: usize = 16 << 20;
const DATA: u64 = 0x1_0000;
const MIB: u32 = 1 << 20;

struct Rig {
    bond: Bond,
    ram: Memory,
    driver: Driver,
    bridge: Bridge,
    base: Queue,
}

impl Rig {
    fn new(function: Function) -> Self {
        let bond = Bond {
            window: Area::anonymous(data::WINDOW_BYTES).unwrap(),
            shadow: Area::anonymous(data::SHADOW_BYTES).unwrap(),
        };
        let ram = Memory::of(Area::anonymous(RAM).unwrap());
        let rings = Rings::new(&ram, Layout::at(0, 64)).unwrap();
        Self {
            driver: Driver::new(rings.clone(), RING_FEATURES),
            bridge: Bridge::start(&bond, function, 0, rings, RING_FEATURES),
            base: Queue::new(bond.queue(function, 0).rings, 0),
            bond,
            ram,
        }
    }

    /// Offers one indirect chain, of (address, length, is writable).
    fn offer(&mut self, head: u16, parts: &[(u64, u32, bool)]) {
        let address = 0x8000 + u64::from(head) * 0x100;
        for (number, &(part, length, is_writable)) in (0..).zip(parts) {
            let more = u16::from(usize::from(number) + 1 < parts.len());
            let descriptor = Descriptor {
                address: part,
                length,
                flags: (u16::from(is_writable) * Descriptor::WRITE) | (more * Descriptor::NEXT),
                next: number + 1,
            };
            descriptor.store(self.ram.bytes(address, 0x100).unwrap(), number);
        }
        let table = Descriptor {
            address,
            length: 16 * parts.len() as u32,
            flags: Descriptor::INDIRECT,
            next: 0,
        };
        self.driver.describe(head, table);
        self.driver.offer(head);
        self.driver.publish();
    }

    fn step(&mut self) -> Progress {
        self.bridge.step(&self.ram)
    }

    /// The next chain that the base sees, and its readable bytes.
    fn take(&mut self) -> Option<(Chain, Vec<u8>)> {
        self.step();
        let (memory, mut chain) = (self.bond.memory(), Chain::default());
        self.base.take(&memory, &mut chain).unwrap().then_some(())?;
        let mut bytes = vec![0; chain.readable.len() as usize];
        chain.readable.read(&memory, 0, &mut bytes).unwrap();
        Some((chain, bytes))
    }

    fn answer(&mut self, chain: &Chain, bytes: &[u8]) -> Progress {
        chain.writable.write(&self.bond.memory(), 0, bytes).unwrap();
        self.give_back(chain.head, bytes.len() as u32)
    }

    fn give_back(&mut self, head: u16, written: u32) -> Progress {
        self.base.give_back(head, written);
        self.base.publish();
        let registers = self.bond.queue(Function::Disk, 0).registers;
        data::TAIL.set(&registers, self.base.published());
        self.step()
    }

    fn put(&self, address: u64, bytes: &[u8]) {
        self.ram
            .bytes(address, bytes.len())
            .unwrap()
            .write(0, bytes);
    }

    fn get(&self, address: u64, length: u32) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        self.ram
            .bytes(address, bytes.len())
            .unwrap()
            .read(0, &mut bytes);
        bytes
    }

    fn fault(&self, function: Function) -> u32 {
        data::LAST_FAULT.get(&self.bond.registers(function))
    }
}

fn header(kind: u32, sector: u64) -> [u8; 16] {
    (u128::from(sector) << 64 | u128::from(kind)).to_le_bytes()
}

fn noise(length: u32) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    fastrand::Rng::with_seed(length.into()).fill(&mut bytes);
    bytes
}

#[test]
fn the_base_sees_a_copy_and_only_what_it_wrote_comes_back() {
    let mut rig = Rig::new(Function::Disk);
    let question = noise(9000);
    rig.put(DATA, &question);
    let parts = [
        (DATA, 7, false),
        (DATA + 7, 8993, false),
        (0x2_0000, 9000, true),
    ];
    rig.offer(5, &parts);
    rig.step();
    rig.put(DATA, &[0; 9000]);
    let (chain, seen) = rig.take().unwrap();
    assert_eq!(seen, question);
    assert_eq!(
        data::HEAD.get(&rig.bond.queue(Function::Disk, 0).registers),
        1
    );

    chain
        .writable
        .write(&rig.bond.memory(), 0, &[9; 9000])
        .unwrap();
    assert_eq!(
        rig.get(0x2_0000, 1),
        [0],
        "nothing crosses before the tail moves"
    );
    rig.give_back(chain.head, 5000);
    assert_eq!(rig.get(0x2_0000 + 4999, 2), [9, 0]);
    let Used { head, written } = rig.driver.used(0);
    assert_eq!((head, written), (5, 5000));
}

#[test]
fn each_side_is_interrupted_only_if_it_asked() {
    let mut rig = Rig::new(Function::Disk);
    rig.offer(0, &[(DATA, 1, true)]);
    assert!(!rig.step().interrupt_base);
    let (first, _) = rig.take().unwrap();
    assert!(!rig.base.ask_for_kicks());
    rig.offer(1, &[(DATA, 1, true)]);
    assert!(rig.bridge.doze(), "there is work");
    assert!(rig.step().interrupt_base);
    let (second, _) = rig.take().unwrap();

    rig.driver.ask_for_interrupts(1);
    assert!(!rig.answer(&second, &[1]).interrupt_board);
    assert!(rig.answer(&first, &[1]).interrupt_board);
    assert!(!rig.bridge.doze());
}

#[test]
fn a_long_read_crosses_in_pieces() {
    let mut rig = Rig::new(Function::Disk);
    let disk = noise(9 * MIB + 512);
    rig.put(DATA, &header(0, 100));
    rig.offer(0, &[(DATA, 16, false), (MIB.into(), 9 * MIB + 513, true)]);
    for (piece, bytes) in (0..).zip(disk.chunks(MIB as usize)) {
        assert_eq!(rig.driver.rings().used_index(), 0);
        let (chain, seen) = rig.take().unwrap();
        assert_eq!(seen, header(0, 100 + piece * 2048));
        rig.answer(&chain, &[bytes, &[0]].concat());
    }
    assert_eq!(rig.driver.used(0).written, 9 * MIB + 513);
    assert!(rig.get(MIB.into(), 9 * MIB + 513) == [&disk[..], &[0]].concat());
}

#[test]
fn a_long_write_ends_at_the_piece_that_fails() {
    let mut rig = Rig::new(Function::Disk);
    let data = noise(3 * MIB);
    rig.put(DATA, &header(1, 0));
    rig.put(MIB.into(), &data);
    let parts = [
        (DATA, 16, false),
        (MIB.into(), 3 * MIB, false),
        (DATA + 16, 1, true),
    ];
    rig.offer(0, &parts);
    for (status, bytes) in (0..2).zip(data.chunks(MIB as usize)) {
        let (chain, seen) = rig.take().unwrap();
        assert!(seen == [&header(1, u64::from(status) * 2048)[..], bytes].concat());
        rig.answer(&chain, &[status]);
    }
    assert!(rig.take().is_none());
    assert_eq!(
        (rig.driver.rings().used_index(), rig.get(DATA + 16, 1)),
        (1, vec![1])
    );
}

#[test]
fn chains_wait_for_buffers_in_their_order() {
    let mut rig = Rig::new(Function::Disk);
    for head in 0..8 {
        rig.put(DATA + u64::from(head), &[head]);
        let parts = [(DATA + u64::from(head), 1, false), (MIB.into(), MIB, true)];
        rig.offer(head.into(), &parts);
    }
    let first: Vec<_> = std::iter::from_fn(|| rig.take()).collect();
    assert_eq!(first.len(), 4);
    assert!(!rig.bridge.doze(), "only the base can help now");
    for (chain, seen) in first {
        rig.answer(&chain, &[]);
        assert_eq!(rig.take().unwrap().1, [seen[0] + 4]);
    }
}

#[test]
fn a_queue_that_breaks_the_rules_stops_and_says_why() {
    let mut rig = Rig::new(Function::Disk);
    rig.offer(0, &[(DATA, 1, false)]);
    rig.offer(0, &[(DATA, 1, false)]);
    assert!(rig.take().is_some() && rig.take().is_none());
    assert_eq!(rig.fault(Function::Disk), Fault::Repeated as u32);

    let mut rig = Rig::new(Function::Network);
    rig.offer(0, &[(DATA, 2 * MIB, false)]);
    assert!(rig.take().is_none() && !rig.bridge.doze());
    assert_eq!(rig.fault(Function::Network), Fault::Length as u32);
}

#[test]
fn a_base_cannot_write_more_than_the_board_offered() {
    let mut rig = Rig::new(Function::Disk);
    rig.offer(0, &[(DATA, 4, true)]);
    let (chain, _) = rig.take().unwrap();
    let buffer = chain.writable.segments()[0].address;
    rig.bond
        .memory()
        .bytes(buffer, 64)
        .unwrap()
        .write(0, &[7; 64]);
    rig.give_back(chain.head, u32::MAX);
    assert_eq!(rig.get(DATA, 5), [7, 7, 7, 7, 0]);
    rig.give_back(chain.head, 4);
    assert_eq!(rig.fault(Function::Disk), Fault::Repeated as u32);
}

#[test]
fn random_rings_never_break_the_shadow_side() {
    let mut crossed = 0;
    for seed in 0..300 {
        let (mut rig, mut random) = (Rig::new(Function::Disk), fastrand::Rng::with_seed(seed));
        for head in 0..20 {
            let length = random.u32(1..9000);
            rig.offer(head, &[(DATA, length, false), (DATA, length, true)]);
            let table = u64::from(head) * 16 + random.u64(..16);
            let places = [
                table,
                0x4000 + random.u64(..48),
                0x8000 + table * 16 + random.u64(..32),
            ];
            rig.put(places[random.usize(..3)], &[random.u8(..4)]);
            // `take` fails the test if the shadow ring has a fault.
            while let Some((chain, _)) = rig.take() {
                rig.give_back(chain.head, random.u32(..));
                crossed += 1;
            }
        }
    }
    assert!((300..6000).contains(&crossed), "{crossed}");
}
