//! The emulator's arithmetic, against that of the CPU that runs the test.

use std::arch::asm;

use proptest::prelude::*;
use x86_64::registers::rflags::RFlags;

use crate::bench::*;

const CARRY: u64 = 0x001;
/// Carry, parity, zero, sign and overflow. Logic leaves the auxiliary carry undefined.
const LOGIC: u64 = 0x8C5;
const ALL: u64 = 0x8D5;

/// The memory operand, RAX and the flags.
type Outcome = (u64, u64, u64);

/// An instruction's bytes, the flags that it defines, and a function that really runs it.
macro_rules! case {
    ($defined:expr, $($byte:literal),+) => {{
        let native = |(mut memory, mut rax, mut flags): Outcome| {
            // SAFETY: it touches only RAX, the arithmetic flags and the word at RDI.
            unsafe {
                asm!(
                    "push {flags}", "popfq", concat!(".byte ", stringify!($($byte),+)), "pushfq", "pop {flags}",
                    flags = inout(reg) flags, inout("rax") rax, in("rdi") &raw mut memory,
                );
            }
            (memory, rax, flags)
        };
        (&[$($byte),+][..], $defined, native as fn(Outcome) -> Outcome)
    }};
}

fn emulated(code: &[u8], (mut memory, rax, flags): Outcome) -> Outcome {
    let mut bench = Bench::new(code);
    (bench.device.next, bench.state.gprs[0]) = (memory, rax);
    bench.state.rflags = RFlags::from_bits_retain(flags);
    bench.run().unwrap();
    if let Some(&Seen::Store(_, width, value)) = bench.device.seen.last() {
        memory = memory & !(u64::MAX >> (64 - 8 * width)) | value;
    }
    (memory, bench.state.gprs[0], bench.state.rflags.bits())
}

fn operand() -> impl Strategy<Value = u64> {
    let edge =
        (0..64_u32, -1..=1_i64).prop_map(|(bit, step)| (1_u64 << bit).wrapping_add_signed(step));
    prop_oneof![any::<u64>(), edge, Just(u64::MAX)]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn results_and_flags_are_the_cpus(memory in operand(), rax in operand(), flags: u64) {
        let cases = [
            case!(ALL, 0x00, 0x07),               // add [rdi], al
            case!(ALL, 0x48, 0x01, 0x07),         // add [rdi], rax
            case!(ALL, 0x03, 0x07),               // add eax, [rdi]
            case!(ALL, 0x66, 0x29, 0x07),         // sub [rdi], ax
            case!(ALL, 0x48, 0x2B, 0x07),         // sub rax, [rdi]
            case!(ALL, 0x39, 0x07),               // cmp [rdi], eax
            case!(ALL, 0x3A, 0x27),               // cmp ah, [rdi]
            case!(ALL, 0x83, 0x3F, 0xFF),         // cmp dword [rdi], -1
            case!(ALL, 0xFF, 0x07),               // inc dword [rdi]
            case!(ALL, 0xFE, 0x0F),               // dec byte [rdi]
            case!(ALL, 0xF7, 0x1F),               // neg dword [rdi]
            case!(ALL, 0xF7, 0x17),               // not dword [rdi]
            case!(LOGIC, 0x23, 0x07),             // and eax, [rdi]
            case!(LOGIC, 0x09, 0x07),             // or [rdi], eax
            case!(LOGIC, 0x48, 0x31, 0x07),       // xor [rdi], rax
            case!(LOGIC, 0x85, 0x07),             // test [rdi], eax
            case!(CARRY, 0x0F, 0xBA, 0x27, 0x1F), // bt dword [rdi], 31
            case!(CARRY, 0x0F, 0xBA, 0x2F, 0x23), // bts dword [rdi], 35
            case!(CARRY, 0x0F, 0xBA, 0x37, 0x00), // btr dword [rdi], 0
            case!(CARRY, 0x0F, 0xBA, 0x3F, 0x08), // btc dword [rdi], 8
        ];
        for (code, defined, native) in cases {
            let before = (memory, rax, flags & ALL);
            let defined = |(memory, rax, flags): Outcome| (memory, rax, flags & defined);
            prop_assert_eq!(defined(emulated(code, before)), defined(native(before)), "{:02x?}", code);
        }
    }
}
