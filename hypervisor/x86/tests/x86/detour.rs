use std::ptr;

use lostwax_hal::{GuestMemory, GuestPhys, NotGuestMemory};
use lostwax_x86::detour::Detour;
use lostwax_x86::identity::IdentityMap;
use lostwax_x86::paging::{Entry, index, translate};
use lostwax_x86::state::{Gpr, GuestState};
use x86_64::registers::rflags::RFlags;
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::machine::*;

const RIP: u64 = 0xFFFF_FFFF_8101_2345;
const TEXT: u64 = 0x20_0000;
const RDTSC: [u8; 2] = [0x0F, 0x31];

/// Physical memory as the CPU sees it: the guest's, and the detour's own pages.
struct Machine<'a>(&'a Memory, &'a Detour);

impl GuestMemory for Machine<'_> {
    fn read(&self, address: GuestPhys, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        let start = ptr::from_ref(self.1).cast::<u8>();
        let offset = address.0.wrapping_sub(start as u64) as usize;
        if offset > size_of::<Detour>() - into.len() {
            return self.0.read(address, into);
        }
        // SAFETY: the range is inside the detour, which is plain bytes with no padding.
        unsafe { start.add(offset).copy_to(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    fn write(&self, _: GuestPhys, _: &[u8]) -> Result<(), NotGuestMemory> {
        Err(NotGuestMemory)
    }

    fn replace(&self, _: GuestPhys, _: u64, _: u64) -> Result<bool, NotGuestMemory> {
        Err(NotGuestMemory)
    }
}

fn kernel(levels: u32, leaf_level: u32) -> (Memory, GuestState) {
    let mut memory = Memory::new();
    match leaf_level {
        1 => {
            memory.map(levels, 1, RIP, (TEXT + 0x1_2000) | PRESENT | GLOBAL);
            memory.map(levels, 1, RIP + 4096, (TEXT + 0x1_3000) | PRESENT | GLOBAL);
        }
        _ => memory.map(levels, 2, RIP, TEXT | PRESENT | GLOBAL | HUGE),
    }
    memory.put(TEXT + 0x1_2345, &RDTSC);
    let mut state = long_mode(levels);
    (state.rip, state.gdt.base, state.idt.base) =
        (RIP, 0xFFFF_FE00_0000_1000, 0xFFFF_FE00_0000_0000);
    (memory, state)
}

#[test]
fn the_detour_loads_the_guests_cr3_just_before_its_next_instruction() {
    let host = IdentityMap::new(36, Flags::PRESENT | Flags::WRITABLE);
    for (levels, leaf_level) in [(4, 1), (4, 2), (5, 1), (5, 2)] {
        let (memory, state) = kernel(levels, leaf_level);
        let before = memory.snapshot();
        let mut detour = Box::new(Detour::EMPTY);
        let (root, mut entering) = detour.build(&state, &memory, &host).unwrap();
        assert!(
            memory.snapshot() == before,
            "the guest's memory was written"
        );
        assert_eq!((entering.rip, entering[Gpr::RDX]), (RIP - 3, ROOT));
        assert_eq!(root.0 % 8192, 0);

        let machine = Machine(&memory, &detour);
        entering.cr3 = root.0;
        let at = |linear| translate(&entering, &machine, linear).unwrap();
        assert_eq!(
            machine.load(at(RIP - 3)),
            Ok([0x0F, 0x22, 0xDA, RDTSC[0], RDTSC[1]])
        );
        assert_eq!(at(RIP + 4096), GuestPhys(TEXT + 0x1_3345));

        let entry = |table: u64, slot: usize| {
            Entry(machine.load(GuestPhys(table + 8 * slot as u64)).unwrap())
        };
        let ours = if levels == 5 {
            host.root()
        } else {
            host.lowest_table()
        };
        assert_eq!(entry(root.0, 0).address(), ours.0);
        let down = |above: Entry, level| entry(above.address(), index(RIP, level));
        let leaf = (1..=levels).rev().fold(Entry(root.0), down);
        assert!(
            !leaf.flags().contains(Flags::GLOBAL),
            "the copy would stay in the TLB"
        );
    }
}

#[test]
fn a_cpu_does_not_leave_from_a_place_that_it_could_not_return_to() {
    let host = IdentityMap::new(36, Flags::PRESENT);
    let spoilers: [fn(&mut GuestState); 7] = [
        |state| state.cpl = 3,
        |state| state.rflags |= RFlags::INTERRUPT_FLAG,
        |state| state.rflags |= RFlags::TRAP_FLAG,
        |state| state.cs = real_mode().cs,
        |state| state.rip = RIP & !0xFFF | 2,
        |state| state.gdt.base = 0x1000,
        |state| state.rip += 1 << 21,
    ];
    for (n, spoil) in spoilers.into_iter().enumerate() {
        let (memory, mut state) = kernel(4, 2);
        spoil(&mut state);
        let mut detour = Box::new(Detour::EMPTY);
        assert!(detour.build(&state, &memory, &host).is_none(), "case {n}");
    }
}
