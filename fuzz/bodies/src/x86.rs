//! A guest's instructions, registers and page tables.

use arbitrary::{Result, Unstructured};
use lostwax_hal::GuestPhys;
use lostwax_sim::ram::{RAM_BYTES, Ram};
use lostwax_x86::detour::Detour;
use lostwax_x86::emulate::{self, Device, Emulation, Later, Vector, VectorSize, Vectors};
use lostwax_x86::identity::IdentityMap;
use lostwax_x86::paging::{self, ENTRIES, PAGE};
use lostwax_x86::state::{GuestState, Segment};
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};
use x86_64::registers::rflags::RFlags;
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::damage::damage;

const ROOT: u64 = 0x1000;

/// Instructions that touch a device: moves, arithmetic, vectors, strings and ports.
const SAMPLES: [&[u8]; 10] = [
    &[0x48, 0x89, 0x03],
    &[0x0F, 0xBE, 0x03],
    &[0xC7, 0x03, 1, 2, 3, 4],
    &[0x86, 0x23],
    &[0xF0, 0x83, 0x0B, 1],
    &[0x66, 0x0F, 0x7F, 0x03],
    &[0xC5, 0xFE, 0x6F, 0x03],
    &[0xF3, 0xA5],
    &[0xF3, 0x66, 0x6D],
    &[0xF3, 0x6E],
];

/// A number that is small, near the top, or anything.
fn number(input: &mut Unstructured<'_>) -> Result<u64> {
    let number = input.arbitrary::<u64>()? >> input.choose(&[0, 32, 47, 52, 61])?;
    Ok(if input.ratio(3, 4)? { number } else { !number })
}

/// A CPU in any mode, whose page tables map much to the root itself, but where they are damaged.
fn guest(input: &mut Unstructured<'_>) -> Result<(GuestState, Ram)> {
    let mut state = GuestState::after_startup(0, 0, 0);
    state.cr0 = Cr0Flags::from_bits_retain(input.arbitrary::<u32>()?.into());
    state.cr4 = Cr4Flags::from_bits_retain(input.arbitrary::<u32>()?.into());
    state.efer = EferFlags::from_bits_retain(input.arbitrary::<u16>()?.into());
    state.rflags = RFlags::from_bits_retain(input.arbitrary::<u32>()?.into());
    state.cpl = *input.choose(&[0, 3])?;
    state.cr3 = if input.ratio(7, 8)? {
        ROOT
    } else {
        number(input)?
    };
    for segment in [&mut state.cs, &mut state.ds, &mut state.es] {
        let flat = *input.choose(&[0xAF << 48, 0xCF << 48, 0])? | 0x9B00_0000_FFFF;
        let descriptor = if input.ratio(7, 8)? {
            flat
        } else {
            input.arbitrary()?
        };
        *segment = Segment::from_descriptor(0x10, descriptor);
    }
    for register in [&mut state.rip, &mut state.gdt.base, &mut state.idt.base] {
        *register = number(input)?;
    }
    for register in &mut state.gprs[..8] {
        *register = number(input)?;
    }

    let ram = Ram::new();
    let rights = Flags::PRESENT | Flags::WRITABLE | Flags::USER_ACCESSIBLE;
    ram.put(ROOT, &(ROOT | rights.bits()).to_le_bytes().repeat(ENTRIES));
    for _ in 0..input.int_in_range(0..=3)? {
        let index = paging::index(state.rip, input.int_in_range(1..=5)?) as u64;
        ram.put(ROOT + 8 * index, &number(input)?.to_le_bytes());
    }
    Ok((state, ram))
}

/// A device that takes so many accesses.
struct Trapped {
    patience: u8,
    value: u64,
    /// Where every access must lie, unless it is to a port.
    page: Option<u64>,
}

impl Device for Trapped {
    fn load(&mut self, at: u64, width: u8) -> Result<u64, Later> {
        assert!([1, 2, 4, 8].contains(&width));
        let pages = [at / PAGE, (at + u64::from(width) - 1) / PAGE];
        assert!(
            self.page.is_none_or(|page| pages == [page; 2]),
            "another page"
        );
        self.patience = self.patience.checked_sub(1).ok_or(Later)?;
        Ok(self.value)
    }

    fn store(&mut self, at: u64, width: u8, _: u64) -> Result<(), Later> {
        self.load(at, width).map(drop)
    }
}

struct Bank([Vector; 16]);

impl Vectors for Bank {
    fn read(&mut self, number: u8, _: VectorSize) -> Vector {
        self.0[usize::from(number)]
    }

    fn write(&mut self, number: u8, _: VectorSize, value: &Vector) {
        self.0[usize::from(number)] = *value;
    }
}

pub fn emulator(input: &mut Unstructured<'_>) -> Result<()> {
    let sample = input.choose(&SAMPLES)?.to_vec();
    let code = damage(input, sample)?;
    let (address, port) = (
        number(input)? % (1 << 52),
        input.arbitrary::<Option<u16>>()?,
    );
    let mut device = Trapped {
        patience: input.arbitrary()?,
        value: number(input)?,
        page: port.is_none().then_some(address / PAGE),
    };
    let (mut state, ram) = guest(input)?;
    let start = paging::translate(&state, &ram, state.linear_rip());
    if let Some(GuestPhys(start)) = start.filter(|it| it.plus(code.len() as u64).0 <= RAM_BYTES) {
        ram.put(start, &code);
    }

    let privileged = |it: &GuestState| (it.cr0, it.cr3, it.cr4, it.efer, it.cpl, it.cs, it.rip);
    let before = privileged(&state);
    let (address, vectors) = (GuestPhys(address), &mut Bank([[1; 32]; 16]));
    let length = match port {
        Some(port) => {
            Emulation::new(&mut state, &ram).and_then(|mut it| it.access_port(port, &mut device))
        }
        None => emulate::access_memory(&mut state, &ram, address, &mut device, vectors),
    };
    assert!(length.ok().is_none_or(|length| (1..=15).contains(&length)));
    assert_eq!(privileged(&state), before);
    Ok(())
}

pub fn paging(input: &mut Unstructured<'_>) -> Result<()> {
    let (state, ram) = guest(input)?;
    let before = ram.get(ROOT, PAGE as usize);
    let host = IdentityMap::new(36, Flags::PRESENT);
    let mut detour = Detour::EMPTY;
    _ = detour.build(&state, &ram, &host);

    let linear = if input.arbitrary()? {
        state.rip
    } else {
        number(input)?
    };
    let target = paging::translate(&state, &ram, linear);
    assert!(target.is_none_or(|GuestPhys(target)| target % PAGE == linear % PAGE));
    assert!(
        ram.get(ROOT, PAGE as usize) == before,
        "a look changed the tables"
    );
    let touched = paging::touch(&state, &ram, linear, input.arbitrary()?).ok();
    assert!(touched.is_none() || touched == target);
    Ok(())
}
