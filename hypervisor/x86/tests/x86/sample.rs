//! A CPU's state as the checkpoints of release 0.1.0 keep it, which every later one must read.

use lostwax_x86::snapshot::{HiddenState, Snapshot, VectorLimits};
use lostwax_x86::state::{GuestState, Segment, Table};
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};
use x86_64::registers::rflags::RFlags;

/// The bytes of a part `CPU N` of version 1. It never changes.
const SAMPLE: &[u8] = include_bytes!("cpu-0.1.0");

fn segment(selector: u16, attributes: u16) -> Segment {
    Segment {
        selector,
        attributes,
        limit: 0xFFFF_0000 | u32::from(selector),
        base: u64::from(selector) << 32,
    }
}

/// No two fields are alike, so that any that change places are noticed.
fn saved() -> Snapshot {
    let state = GuestState {
        gprs: std::array::from_fn(|number| 0x1111_1111_1111_1101 * number as u64 + 1),
        rip: 0xFFFF_FFFF_8100_1234,
        rflags: RFlags::from_bits_retain(0x246),
        cpl: 3,
        cr0: Cr0Flags::from_bits_retain(0x8005_0033),
        cr2: 0x7F00_0000_1000,
        cr3: 0x1_0234_5000,
        cr4: Cr4Flags::from_bits_retain(0x35_06F0),
        efer: EferFlags::from_bits_retain(0xD01),
        pat: 0x0407_0506_0007_0106,
        dr6: 0xFFFF_0FF0,
        dr7: 0x401,
        cs: segment(0x33, 0xAFB),
        ss: segment(0x2B, 0xCF3),
        ds: segment(0x18, 0xC93),
        es: segment(0x20, 0xC91),
        gdt: Table {
            base: 0xFFFF_FE00_0000_1000,
            limit: 0x7F,
        },
        idt: Table {
            base: 0xFFFF_FE00_0000_0000,
            limit: 0xFFF,
        },
    };
    let hidden = HiddenState {
        fs: segment(0x63, 0x4F3),
        gs: segment(0x6B, 0x4F1),
        ldt: segment(0x50, 0x82),
        task: segment(0x40, 0x8B),
        interrupt_shadow: true,
        speculation_control: 6,
        shadow_stack: [4, 0x7000, 0x8000],
    };
    let mut vectors: Vec<_> = (0..832_usize).map(|at| (at % 251) as u8).collect();
    vectors[24..28].copy_from_slice(&0x1F80_u32.to_le_bytes());
    vectors[512..576].fill(0);
    vectors[512] = 0b111;
    Snapshot {
        state,
        hidden,
        breakpoints: [0x1000, 0x2000, 0x3000, 0x4000],
        msrs: vec![(0x174, 0x10), (0xC000_0082, 0xFFFF_FFFF_8180_0080)],
        xcr0: 0b111,
        vectors,
    }
}

#[test]
fn a_cpu_of_the_first_format_has_the_state_that_it_had() {
    let (snapshot, rest) = postcard::take_from_bytes::<Snapshot>(SAMPLE).unwrap();
    assert_eq!(snapshot, saved());
    assert!(rest.is_empty());
    assert!(snapshot.has_sound_vectors(VectorLimits {
        components: 0b111,
        image_bytes: 832,
        mxcsr_mask: 0xFFFF,
    }));
}
