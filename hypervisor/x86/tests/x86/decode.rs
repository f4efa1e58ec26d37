use lostwax_x86::decode::{Decoded, decode};
use lostwax_x86::state::{GuestState, Segment};
use proptest::prelude::*;

use crate::machine::*;

const CODE: u64 = 0xFFFF_FFFF_8100_0000;
const FRAME: u64 = 0x10_0000;

/// Each register holds its own number in the low half of every byte.
fn pattern(register: usize) -> u64 {
    0x8070_6050_4030_2010 | (register as u64 * 0x0101_0101_0101_0101)
}

fn run(offset: u64, bytes: &[u8]) -> (GuestState, Option<Decoded>) {
    let mut memory = Memory::new();
    memory.map(4, 1, CODE, FRAME | PRESENT);
    memory.put(FRAME + offset, bytes);
    let mut state = long_mode(4);
    state.gprs = std::array::from_fn(pattern);
    state.rip = CODE + offset;
    let decoded = decode(&state, &memory);
    (state, decoded)
}

#[test]
fn stores_give_their_width_and_value() {
    let cases: [(&[u8], u8, u64); 9] = [
        (&[0x89, 0x37], 4, 0x4636_2616),            // mov [rdi], esi
        (&[0x4C, 0x89, 0x4F, 0x08], 8, pattern(9)), // mov [rdi+8], r9
        (&[0x66, 0x89, 0x0F], 2, 0x2111),           // mov [rdi], cx
        (&[0x88, 0x3F], 1, 0x23),                   // mov [rdi], bh
        (&[0x40, 0x88, 0x3F], 1, 0x17),             // mov [rdi], dil
        (&[0xC6, 0x07, 0xFE], 1, 0xFE),             // mov byte [rdi], -2
        (&[0x48, 0xC7, 0x07, 0xFE, 0xFF, 0xFF, 0xFF], 8, !1), // mov qword [rdi], -2
        (&[0x0F, 0xC3, 0x07], 4, 0x4030_2010),      // movnti [rdi], eax
        (&[0xA3, 0xB0, 0, 0xE0, 0xFE, 0, 0, 0, 0], 4, 0x4030_2010), // mov [abs], eax
    ];
    for (bytes, width, value) in cases {
        let decoded = run(0, bytes).1.unwrap();
        let access = decoded.access.unwrap();
        let got = (
            usize::from(decoded.length),
            access.width,
            access.store,
            access.loads(),
        );
        assert_eq!(
            got,
            (bytes.len(), width, Some(value), false),
            "{bytes:02x?}"
        );
    }
}

#[test]
fn loads_change_just_the_bytes_that_the_cpu_would() {
    let cases: [(&[u8], usize, u64); 8] = [
        (&[0x8B, 0x07], 0, 0xCCDD_EEFF),                  // mov eax, [rdi]
        (&[0x4C, 0x8B, 0x3F], 15, 0x8899_AABB_CCDD_EEFF), // mov r15, [rdi]
        (&[0x66, 0x8B, 0x0F], 1, 0x8171_6151_4131_EEFF),  // mov cx, [rdi]
        (&[0x8A, 0x27], 0, 0x8070_6050_4030_FF10),        // mov ah, [rdi]
        (&[0x0F, 0xB7, 0x17], 2, 0xEEFF),                 // movzx edx, word [rdi]
        (&[0x0F, 0xBE, 0x17], 2, 0xFFFF_FFFF),            // movsx edx, byte [rdi]
        (&[0x48, 0x63, 0x17], 2, 0xFFFF_FFFF_CCDD_EEFF),  // movsxd rdx, [rdi]
        (&[0x87, 0x37], 6, 0xCCDD_EEFF),                  // xchg [rdi], esi
    ];
    for (bytes, register, value) in cases {
        let (mut state, decoded) = run(0, bytes);
        let mut expected = state.clone();
        expected.gprs[register] = value;
        decoded
            .unwrap()
            .access
            .unwrap()
            .deliver(&mut state, 0x8899_AABB_CCDD_EEFF);
        assert_eq!(state, expected, "{bytes:02x?}");
    }
}

#[test]
fn an_exchange_stores_the_old_register() {
    let access = run(0, &[0x87, 0x37]).1.unwrap().access.unwrap();
    assert_eq!(access.store, Some(0x4636_2616));
}

#[test]
fn other_instructions_have_a_length_and_no_access() {
    let inc = run(0, &[0xFF, 0x07]).1;
    assert_eq!(
        inc,
        Some(Decoded {
            length: 2,
            access: None
        })
    );
}

#[test]
fn an_instruction_may_end_at_an_unmapped_page_but_not_run_into_it() {
    assert_eq!(run(4094, &[0x89, 0x37]).1.unwrap().length, 2);
    assert_eq!(run(4095, &[0x89, 0x37]).1, None);
}

#[test]
fn real_and_protected_mode_code_has_its_own_operand_size() {
    let memory = Memory::new();
    memory.put(0x9_0000, &[0x89, 0x07]);
    let mut state = GuestState::after_startup(0x90, 0, 0);
    assert_eq!(decode(&state, &memory).unwrap().access.unwrap().width, 2);

    state.cs = Segment::from_descriptor(8, 0x00CF_9B09_0000_FFFF);
    assert_eq!((state.cs.base, state.cs.limit), (0x9_0000, u32::MAX));
    assert_eq!(decode(&state, &memory).unwrap().access.unwrap().width, 4);
}

proptest! {
    #[test]
    fn any_bytes_decode_to_something_that_can_be_carried_out(bytes: [u8; 15]) {
        let (mut state, decoded) = run(0, &bytes);
        if let Some(Decoded { length, access: Some(access) }) = decoded {
            prop_assert!((1..=15).contains(&length) && [1, 2, 4, 8].contains(&access.width));
            access.deliver(&mut state, u64::MAX);
        }
    }
}
