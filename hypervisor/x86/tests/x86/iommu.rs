//! The tables, as a unit would walk them. The unit here shares no code with the driver.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use lostwax_hal::{Clock, Pool, Registers, Width};
use lostwax_x86::iommu::{self, Kind, Plan, Remapper, Silent};
use proptest::prelude::*;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const PAGE: u64 = 4096;
const ADDRESS: u64 = 0x000F_FFFF_FFFF_F000;

const OURS: Range<u64> = 256 * MIB..279 * MIB + PAGE;
const MEMBERS: [(u16, Pool); 3] = [
    (0x0018, Pool::Management),
    (0x00FA, Pool::Disk),
    (0x0301, Pool::Tenant),
];
/// Beside a member, and on a bus that has none.
const STRANGERS: [u16; 2] = [0x0019, 0x0218];
const FORMATS: [(Kind, u32); 3] = [(Kind::Amd, 4), (Kind::Intel, 4), (Kind::Intel, 3)];

fn peek(address: u64) -> u64 {
    // SAFETY: only addresses that the driver has given to the unit are followed.
    unsafe { std::ptr::with_exposed_provenance::<u64>(address as usize).read_volatile() }
}

#[derive(Clone)]
struct Unit(Rc<State>);

struct State {
    kind: Kind,
    registers: RefCell<HashMap<usize, u32>>,
    head: Cell<u64>,
    /// What it has found in the tables since they were last invalidated.
    cache: RefCell<HashMap<(u16, u64), bool>>,
    is_dead: Cell<bool>,
    seconds: Cell<u64>,
}

impl Unit {
    fn new(kind: Kind) -> Self {
        Self(Rc::new(State {
            kind,
            registers: RefCell::default(),
            head: Cell::new(0),
            cache: RefCell::default(),
            is_dead: Cell::new(false),
            seconds: Cell::new(0),
        }))
    }

    fn wide(&self, register: usize) -> u64 {
        u64::from(self.read(register)) | u64::from(self.read(register + 4)) << 32
    }

    fn run(&self, queue: u64, tail: u64) {
        while self.0.head.get() != tail && !self.0.is_dead.get() {
            let at = (queue & ADDRESS) + self.0.head.get();
            let (first, second) = (peek(at), peek(at + 8));
            let store = |address: u64, value: u64| {
                // SAFETY: as in `peek`.
                unsafe { *std::ptr::with_exposed_provenance_mut(address as usize) = value }
            };
            match (self.0.kind, first >> 60, first & 0x3F) {
                (Kind::Amd, 8, _) | (Kind::Intel, _, 0x12) => self.0.cache.borrow_mut().clear(),
                (Kind::Amd, 1, _) => store(first & (ADDRESS | 0xFF8), second),
                (Kind::Intel, _, 0x25) => store(second, first >> 32),
                (Kind::Intel, _, 0x11) => {}
                _ => panic!("the command {first:#x}"),
            }
            self.0.head.set((self.0.head.get() + 16) % PAGE);
        }
    }

    fn reaches(&self, device: u16, address: u64) -> bool {
        let is_on = match self.0.kind {
            Kind::Amd => self.read(0x18) & 1 != 0,
            Kind::Intel => self.read(0x1C) >> 31 != 0,
        };
        let mut cache = self.0.cache.borrow_mut();
        let cached = cache.entry((device, address));
        !is_on || *cached.or_insert_with(|| self.walk(device.into(), address))
    }

    fn walk(&self, device: u64, address: u64) -> bool {
        let (mut entry, levels) = match self.0.kind {
            Kind::Amd => {
                assert!(device * 32 / PAGE <= self.wide(0) & 0x1FF);
                let entry = peek((self.wide(0) & ADDRESS) + device * 32);
                assert_eq!(entry & 3, 3, "an entry that is not valid lets all through");
                (entry, entry >> 9 & 7)
            }
            Kind::Intel => {
                let context = (peek(self.wide(0x20) + device / 256 * 16) - 1) + device % 256 * 16;
                assert_eq!(peek(context) & 0b1101, 1);
                (peek(context), (peek(context + 8) & 7) + 2)
            }
        };
        for level in (1..=levels).rev() {
            let shift = 3 + 9 * level;
            entry = peek((entry & ADDRESS) + (address >> shift & 511) * 8);
            let (rights, is_leaf) = match self.0.kind {
                Kind::Amd => (1 | 3 << 61, entry >> 9 & 7 == 0),
                Kind::Intel => (3, level == 1 || entry & 0x80 != 0),
            };
            if entry & rights != rights {
                assert_eq!(entry, 0);
                return false;
            }
            if is_leaf {
                assert_eq!(entry & ADDRESS, address >> shift << shift);
                return true;
            }
            assert!(self.0.kind == Kind::Intel || entry >> 9 & 7 == level - 1);
        }
        panic!("the walk has no end")
    }
}

impl Registers for Unit {
    fn load(&self, offset: usize, _: Width) -> u32 {
        self.0.registers.borrow().get(&offset).map_or(0, |&it| it)
    }

    fn store(&self, offset: usize, _: Width, value: u32) {
        self.0.registers.borrow_mut().insert(offset, value);
        match (self.0.kind, offset) {
            (Kind::Intel, 0x18) => self.write(0x1C, value),
            (Kind::Intel, 0x88) if self.read(0x1C) & 1 << 26 != 0 => {
                self.run(self.wide(0x90), value.into());
            }
            (Kind::Amd, 0x2008) if self.read(0x18) & 1 << 12 != 0 => {
                self.run(self.wide(0x08), value.into());
            }
            _ => {}
        }
    }
}

impl Clock for Unit {
    fn now(&self) -> Duration {
        Duration::from_secs(self.0.seconds.replace(self.0.seconds.get() + 1))
    }
}

fn guarded((kind, levels): (Kind, u32)) -> (Remapper<Unit, Unit>, Unit) {
    let plan = Plan {
        kind,
        levels,
        last_bus: 3,
        guest: iommu::spans(&[0..0xA_0000, MIB..2 * GIB - PAGE, 4 * GIB..7 * GIB]).into(),
        ours: vec![OURS, 0x9_E000..0x9_F000],
        members: MEMBERS.into(),
    };
    let (mut remapper, unit) = (Remapper::new(&plan, || ()), Unit::new(kind));
    assert!(unit.reaches(STRANGERS[0], OURS.start));
    unit.0.cache.borrow_mut().clear();
    remapper.start(&plan, unit.clone(), unit.clone()).unwrap();
    (remapper, unit)
}

#[test]
fn the_guests_devices_reach_its_memory_and_nothing_else() {
    let ram = [0, 0x9_F000, OURS.start - 1, OURS.end, 2 * GIB - PAGE - 1];
    let high = [4 * GIB, 7 * GIB - 1];
    let ours = [0x9_E000, OURS.start, OURS.end - 1];
    let devices = [2 * GIB - PAGE, 0xB000_0000, 0xFFFF_FFF0, 7 * GIB];
    for format in FORMATS {
        let (_remapper, unit) = guarded(format);
        let strangers = STRANGERS.map(|it| (it, true));
        let members = MEMBERS.map(|(it, pool)| (it, pool == Pool::Disk));
        for (device, is_guests) in strangers.into_iter().chain(members) {
            for &address in ram.iter().chain(&high) {
                assert_eq!(unit.reaches(device, address), is_guests, "{address:#x}");
            }
            for &address in ours.iter().chain(&devices) {
                assert!(!unit.reaches(device, address), "{address:#x}");
            }
        }
    }
}

#[test]
fn a_unit_that_is_stopped_lets_all_through() {
    for format in FORMATS {
        let (mut remapper, unit) = guarded(format);
        assert_eq!(remapper.stop(), Ok(()));
        assert!(unit.reaches(STRANGERS[0], OURS.start));
    }
}

#[test]
fn a_flush_that_is_not_confirmed_is_an_error() {
    for format in FORMATS {
        let (mut remapper, unit) = guarded(format);
        unit.0.is_dead.set(true);
        assert_eq!(remapper.allow(Pool::Disk, &OURS, false), Err(Silent));
    }
}

#[test]
fn a_unit_gets_the_most_levels_that_it_walks_and_one_that_lacks_something_is_named() {
    let levels = |kind: Kind, registers: &[(usize, u32)]| {
        let unit = Unit::new(kind);
        registers.iter().for_each(|&(at, it)| unit.write(at, it));
        kind.levels(&unit)
    };
    let intel = |widths: u32, pages: u32, more| {
        let registers = [(0x08, widths << 8), (0x0C, pages << 2), (0x10, more)];
        levels(Kind::Intel, &registers)
    };
    assert_eq!([intel(0b110, 3, 2), intel(0b010, 3, 2)], [Ok(4), Ok(3)]);
    assert!(intel(0b1000, 3, 2).unwrap_err().contains("levels"));
    assert!(intel(0b100, 1, 2).unwrap_err().contains("1 GiB"));
    assert!(intel(0b100, 3, 0).unwrap_err().contains("queued"));
    assert_eq!(levels(Kind::Amd, &[(0x30, 1 << 6)]), Ok(4));
    assert!(levels(Kind::Amd, &[]).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(8))]

    /// There are enough changes for the queue to wrap.
    #[test]
    fn a_buffer_is_reached_by_its_pool_alone_and_only_while_it_is_granted(
        changes in prop::collection::vec((0..3_usize, 0..1024_u64, 1..1024_u64, any::<bool>()), 130),
    ) {
        for format in FORMATS {
            let (mut remapper, unit) = guarded(format);
            let mut granted = [[false; 2048]; 3];
            let address = |page| OURS.start + page * PAGE;
            for &(member, first, count, is_allowed) in &changes {
                let probes = [first.max(1) - 1, first, first + count - 1, first + count];
                // This fills the unit's cache.
                for page in probes {
                    unit.reaches(MEMBERS[member].0, address(page));
                }
                let pages = address(first)..address(first + count);
                remapper.allow(MEMBERS[member].1, &pages, is_allowed).unwrap();
                granted[member][first as usize..][..count as usize].fill(is_allowed);
                for page in probes {
                    let reached = MEMBERS.map(|(device, _)| unit.reaches(device, address(page)));
                    prop_assert_eq!(reached, granted.each_ref().map(|it| it[page as usize]));
                    prop_assert!(!unit.reaches(STRANGERS[0], address(page)));
                }
            }
        }
    }
}
