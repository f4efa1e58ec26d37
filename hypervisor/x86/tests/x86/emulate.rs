use lostwax_x86::emulate::Stop;
use lostwax_x86::state::{GuestState, Segment};
use proptest::prelude::*;

use crate::bench::Seen::{Load, Store};
use crate::bench::*;

fn run(code: &[u8]) -> Bench {
    let mut bench = Bench::new(code);
    assert_eq!(bench.run(), Ok(code.len() as u8), "{code:02x?}");
    bench
}

#[test]
fn stores_give_their_width_and_value() {
    let cases: [(&[u8], u8, u64); 19] = [
        (&[0x89, 0x37], 4, 0x4636_2616),            // mov [rdi], esi
        (&[0x4C, 0x89, 0x4F, 0x08], 8, pattern(9)), // mov [rdi+8], r9
        (&[0x66, 0x89, 0x0F], 2, 0x2111),           // mov [rdi], cx
        (&[0x88, 0x3F], 1, 0x23),                   // mov [rdi], bh
        (&[0x40, 0x88, 0x3F], 1, 0x17),             // mov [rdi], dil
        (&[0xC6, 0x07, 0xFE], 1, 0xFE),             // mov byte [rdi], -2
        (&[0x48, 0xC7, 0x07, 0xFE, 0xFF, 0xFF, 0xFF], 8, !1), // mov qword [rdi], -2
        (&[0x0F, 0xC3, 0x07], 4, 0x4030_2010),      // movnti [rdi], eax
        (&[0xA3, 0xB0, 0, 0xE0, 0xFE, 0, 0, 0, 0], 4, 0x4030_2010), // mov [abs], eax
        (&[0x65, 0x89, 0x04, 0x8F], 4, 0x4030_2010), // mov gs:[rdi+4*rcx], eax
        (&[0x0F, 0x38, 0xF1, 0x07], 4, 0x1020_3040), // movbe [rdi], eax
        (&[0x66, 0x0F, 0x7E, 0x0F], 4, 0x2322_2120), // movd [rdi], xmm1
        (&[0xF3, 0x0F, 0x11, 0x0F], 4, 0x2322_2120), // movss [rdi], xmm1
        (&[0x66, 0x0F, 0xD6, 0x0F], 8, 0x2726_2524_2322_2120), // movq [rdi], xmm1
        (&[0xF2, 0x0F, 0x11, 0x0F], 8, 0x2726_2524_2322_2120), // movsd [rdi], xmm1
        (&[0x0F, 0x17, 0x0F], 8, 0x2F2E_2D2C_2B2A_2928), // movhps [rdi], xmm1
        (&[0x66, 0x0F, 0x3A, 0x16, 0x0F, 0x06], 4, 0x2B2A_2928), // pextrd [rdi], xmm1, 6
        (&[0xC4, 0xE3, 0x79, 0x14, 0x0F, 0x05], 1, 0x25), // vpextrb [rdi], xmm1, 5
        (&[0xC5, 0x79, 0x7E, 0x17], 4, 0x4342_4140), // vmovd [rdi], xmm10
    ];
    for (code, width, value) in cases {
        assert_eq!(
            run(code).device.seen,
            [Store(DEVICE, width, value)],
            "{code:02x?}"
        );
    }
}

#[test]
fn loads_change_just_the_bytes_that_the_cpu_would() {
    let cases: [(&[u8], usize, u64); 9] = [
        (&[0x8B, 0x07], 0, 0xCCDD_EEF0),                 // mov eax, [rdi]
        (&[0x4C, 0x8B, 0x3F], 15, LOADED),               // mov r15, [rdi]
        (&[0x66, 0x8B, 0x0F], 1, 0x8171_6151_4131_EEF0), // mov cx, [rdi]
        (&[0x8A, 0x27], 0, 0x8070_6050_4030_F010),       // mov ah, [rdi]
        (&[0x0F, 0xB7, 0x17], 2, 0xEEF0),                // movzx edx, word [rdi]
        (&[0x0F, 0xBE, 0x17], 2, 0xFFFF_FFF0),           // movsx edx, byte [rdi]
        (&[0x48, 0x63, 0x17], 2, 0xFFFF_FFFF_CCDD_EEF0), // movsxd rdx, [rdi]
        (&[0x0F, 0x38, 0xF0, 0x17], 2, 0xF0EE_DDCC),     // movbe edx, [rdi]
        (&[0x87, 0x37], 6, 0xCCDD_EEF0),                 // xchg [rdi], esi
    ];
    for (code, register, value) in cases {
        let mut expected = Bench::new(code).state;
        expected.gprs[register] = value;
        assert_eq!(run(code).state, expected, "{code:02x?}");
    }
}

#[test]
fn an_exchange_stores_the_old_register() {
    assert_eq!(
        run(&[0x87, 0x37]).device.seen,
        [Load(DEVICE, 4), Store(DEVICE, 4, 0x4636_2616)]
    );
}

#[test]
fn a_whole_vector_moves_in_words_from_the_lowest() {
    let cases: [(&[u8], u64); 6] = [
        (&[0xC4, 0xE3, 0x7D, 0x19, 0x07, 0x00], 2), // vextractf128 [rdi], ymm0, 0
        (&[0x0F, 0x11, 0x07], 2),                   // movups [rdi], xmm0
        (&[0x66, 0x0F, 0x29, 0x07], 2),             // movapd [rdi], xmm0
        (&[0xF3, 0x0F, 0x7F, 0x07], 2),             // movdqu [rdi], xmm0
        (&[0x66, 0x0F, 0xE7, 0x07], 2),             // movntdq [rdi], xmm0
        (&[0xC5, 0xFE, 0x7F, 0x07], 4),             // vmovdqu [rdi], ymm0
    ];
    for (code, words) in cases {
        let word = |n| {
            Store(
                DEVICE + 8 * n,
                8,
                0x0706_0504_0302_0100 + n * 0x0808_0808_0808_0808,
            )
        };
        assert_eq!(
            run(code).device.seen,
            Vec::from_iter((0..words).map(word)),
            "{code:02x?}"
        );
    }
}

#[test]
fn a_vector_load_clears_or_keeps_the_rest_as_its_encoding_says() {
    let before = Bench::new(&[]).vectors.0[1];
    let (first, second) = (LOADED.to_le_bytes(), (LOADED + 1).to_le_bytes());
    let cases: [(&[u8], [&[u8]; 3]); 4] = [
        (
            &[0x66, 0x0F, 0x6E, 0x0F],
            [&first[..4], &[0; 12], &before[16..]],
        ), // movd xmm1, [rdi]
        (&[0x0F, 0x16, 0x0F], [&before[..8], &first, &before[16..]]), // movhps xmm1, [rdi]
        (&[0x66, 0x0F, 0x6F, 0x0F], [&first, &second, &before[16..]]), // movdqa xmm1, [rdi]
        (&[0xC5, 0xF8, 0x10, 0x0F], [&first, &second, &[0; 16]]),     // vmovups xmm1, [rdi]
    ];
    for (code, parts) in cases {
        assert_eq!(run(code).vectors.0[1][..], parts.concat(), "{code:02x?}");
    }
}

#[test]
fn a_folded_constant_is_extended_and_a_test_stores_nothing() {
    // and dword [rdi], -33
    assert_eq!(
        run(&[0x83, 0x27, 0xDF]).device.seen,
        [Load(DEVICE, 4), Store(DEVICE, 4, 0xCCDD_EED0)]
    );
    // test byte [rdi], 1
    assert_eq!(run(&[0xF6, 0x07, 0x01]).device.seen, [Load(DEVICE, 1)]);
}

#[test]
fn a_busy_device_leaves_the_guest_as_it_was() {
    let code = [0x01, 0x07]; // add [rdi], eax
    let mut bench = Bench::new(&code);
    bench.device.patience = 1;
    assert_eq!(bench.run(), Err(Stop::Again));
    assert_eq!(bench.state, Bench::new(&code).state);
}

#[test]
fn other_instructions_and_accesses_past_the_page_touch_nothing() {
    // call [rdi], and mov [rdi], esi
    for (code, address) in [([0xFF, 0x17], DEVICE), ([0x89, 0x37], DEVICE | 0xFFE)] {
        let mut bench = Bench::new(&code);
        assert_eq!(bench.run_at(address), Err(Stop::Unsupported { length: 2 }));
        assert_eq!(bench.device.seen, []);
    }
}

#[test]
fn an_instruction_may_end_at_an_unmapped_page_but_not_run_into_it() {
    assert_eq!(Bench::at(4094, &[0x89, 0x37]).run(), Ok(2));
    assert_eq!(
        Bench::at(4095, &[0x89, 0x37]).run(),
        Err(Stop::Unsupported { length: 0 })
    );
}

#[test]
fn real_and_protected_mode_code_has_its_own_operand_size() {
    let mut bench = Bench::new(&[]);
    bench.memory.put(0x9_0000, &[0x89, 0x07]);
    bench.state = GuestState::after_startup(0x90, 0, 0);
    bench.run().unwrap();
    bench.state.cs = Segment::from_descriptor(8, 0x00CF_9B09_0000_FFFF);
    bench.run().unwrap();
    assert_eq!(
        bench.device.seen,
        [Store(DEVICE, 2, 0), Store(DEVICE, 4, 0)]
    );
}

proptest! {
    #[test]
    fn any_instruction_stays_in_the_devices_page(code: [u8; 15], gprs: [u64; 16], offset in 0..4096_u64) {
        let mut bench = Bench::new(&code);
        bench.state.gprs = gprs;
        let page = DEVICE & !0xFFF;
        let _ = bench.run_at(page + offset);
        for Load(at, width) | Store(at, width, _) in bench.device.seen {
            prop_assert!([1, 2, 4, 8].contains(&width));
            prop_assert!(page <= at && at + u64::from(width) <= page + 4096);
        }
    }
}

proptest! {
    #[test]
    fn the_short_cut_for_plain_moves_agrees_with_the_full_decoder(
        rex in prop::option::of(0x40u8..0x50),
        opcode in prop::sample::select(&[0x89u8, 0x8B, 0xC7]),
        mut modrm: u8,
        rest: [u8; 10],
        mapped in 1usize..16,
        address in prop::sample::select(&[DEVICE, DEVICE | 0xFFC, DEVICE | 0xFFD]),
    ) {
        if opcode == 0xC7 && rest[9] < 192 {
            modrm &= !0b11_1000;
        }
        let code: Vec<u8> = rex.into_iter().chain([opcode, modrm]).chain(rest).collect();
        let [mut short, mut full] = [(); 2].map(|()| Bench::at(4096 - mapped as u64, &code));
        prop_assert_eq!(short.run_at(address), full.run_fully_decoded(address));
        prop_assert_eq!(short.device.seen, full.device.seen);
        prop_assert_eq!(short.state.gprs, full.state.gprs);
    }
}
