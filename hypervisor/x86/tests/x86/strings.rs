use lostwax_hal::{GuestMemory, GuestPhys};
use lostwax_x86::emulate::Stop;
use lostwax_x86::paging::PageFault;
use lostwax_x86::state::Gpr;
use x86_64::registers::control::Cr0Flags;
use x86_64::registers::rflags::RFlags;
use x86_64::structures::idt::PageFaultErrorCode as Code;

use crate::bench::Seen::{Load, Store};
use crate::bench::*;
use crate::machine::PRESENT;

/// Two pages, whose frames are apart. The device's page is the fourth.
const BUFFER: u64 = CODE + 0x1_0000;
const FRAMES: [u64; 2] = [0x20_0000, 0x30_0000];
const MAPPED_DEVICE: u64 = BUFFER + 0x3000 + DEVICE % 4096;

const PORT: u16 = 0x1F0;
const REP_INSW: &[u8] = &[0x66, 0xF3, 0x6D];

fn bench(code: &[u8], count: u64, source: u64, destination: u64) -> Bench {
    let mut bench = Bench::new(code);
    bench.memory.map(4, 1, BUFFER, FRAMES[0] | PRESENT);
    bench.memory.map(4, 1, BUFFER + 0x1000, FRAMES[1] | PRESENT);
    bench
        .memory
        .map(4, 1, MAPPED_DEVICE, DEVICE & !0xFFF | PRESENT);
    bench.memory.put(FRAMES[0], &[1, 2, 3, 4, 5, 6, 7, 8]);
    let state = &mut bench.state;
    (state[Gpr::RCX], state[Gpr::RSI], state[Gpr::RDI]) = (count, source, destination);
    bench
}

fn indices(bench: &Bench) -> [u64; 3] {
    [Gpr::RCX, Gpr::RSI, Gpr::RDI].map(|register| bench.state[register])
}

#[test]
fn a_string_move_finds_which_side_is_the_device() {
    let rep_movsd = [0xF3, 0xA5];
    let mut to = bench(&rep_movsd, 2, BUFFER, MAPPED_DEVICE);
    assert_eq!(to.run(), Ok(2));
    assert_eq!(
        to.device.seen,
        [
            Store(DEVICE, 4, 0x0403_0201),
            Store(DEVICE + 4, 4, 0x0807_0605)
        ]
    );
    assert_eq!(indices(&to), [0, BUFFER + 8, MAPPED_DEVICE + 8]);

    let mut from = bench(&rep_movsd, 2, MAPPED_DEVICE, BUFFER);
    assert_eq!(from.run(), Ok(2));
    assert_eq!(
        from.memory.load(GuestPhys(FRAMES[0])),
        Ok(0xCCDD_EEF1_CCDD_EEF0_u64)
    );
}

#[test]
fn a_fill_goes_either_way_and_stops_at_the_edge_of_the_page() {
    let mut bench = bench(&[0xF3, 0x48, 0xAB], 100, 0, MAPPED_DEVICE); // rep stosq
    bench.state.rflags |= RFlags::DIRECTION_FLAG;
    assert_eq!(bench.run(), Err(Stop::Again));
    let expected = (0..=32).map(|n| Store(DEVICE - 8 * n, 8, pattern(0)));
    assert_eq!(bench.device.seen, Vec::from_iter(expected));
    assert_eq!(indices(&bench), [67, 0, MAPPED_DEVICE - 33 * 8]);
}

#[test]
fn without_a_prefix_one_element_moves_and_the_count_stays() {
    let mut bench = bench(&[0xAD], 7, MAPPED_DEVICE, 0); // lodsd
    assert_eq!(bench.run(), Ok(1));
    assert_eq!(bench.state[Gpr::RAX], 0xCCDD_EEF0);
    assert_eq!(indices(&bench), [7, MAPPED_DEVICE + 4, 0]);
}

#[test]
fn port_output_goes_on_where_a_busy_device_stopped_it() {
    let mut bench = bench(&[0x66, 0xF3, 0x6F], 3, BUFFER, 0); // rep outsw
    bench.device.patience = 1;
    assert_eq!(bench.run_port(PORT), Err(Stop::Again));
    bench.device.patience = 9;
    assert_eq!(bench.run_port(PORT), Ok(3));
    assert_eq!(
        bench.device.seen,
        [0x0201, 0x0403, 0x0605].map(|word| Store(PORT.into(), 2, word))
    );
}

#[test]
fn an_element_may_lie_across_two_pages_and_both_become_dirty() {
    let mut bench = bench(REP_INSW, 1, 0, BUFFER + 0xFFF);
    assert_eq!(bench.run_port(PORT), Ok(3));
    let bytes = [FRAMES[0] + 0xFFF, FRAMES[1]].map(|at| bench.memory.load(GuestPhys(at)));
    assert_eq!(bytes, [Ok(0xF0_u8), Ok(0xEE)]);
    let memory = bench.memory.snapshot();
    for frame in FRAMES {
        let accessed_and_dirty = (frame | PRESENT | 0x60).to_le_bytes();
        assert!(memory.as_chunks().0.contains(&accessed_and_dirty));
    }
}

#[test]
fn a_page_fault_comes_before_the_port_is_read() {
    let mut absent = bench(REP_INSW, 9, 0, BUFFER + 0x1FFE);
    let (linear, code) = (BUFFER + 0x2000, Code::CAUSED_BY_WRITE);
    assert_eq!(
        absent.run_port(PORT),
        Err(Stop::PageFault(PageFault { linear, code }))
    );
    assert_eq!(absent.device.seen, [Load(PORT.into(), 2)]);
    assert_eq!(indices(&absent), [8, 0, linear]);

    let mut read_only = bench(REP_INSW, 9, 0, BUFFER);
    read_only.state.cr0 |= Cr0Flags::WRITE_PROTECT;
    let (linear, code) = (BUFFER, code | Code::PROTECTION_VIOLATION);
    assert_eq!(
        read_only.run_port(PORT),
        Err(Stop::PageFault(PageFault { linear, code }))
    );
    assert_eq!(read_only.device.seen, []);
}

#[test]
fn one_exit_moves_a_bounded_amount_and_a_count_of_zero_moves_nothing() {
    let mut endless = bench(REP_INSW, u64::MAX, 0, BUFFER);
    assert_eq!(endless.run_port(PORT), Err(Stop::Again));
    assert_eq!(endless.device.seen.len(), 1024);

    let mut none = bench(REP_INSW, 0, 0, BUFFER);
    assert_eq!((none.run_port(PORT), none.device.seen), (Ok(3), vec![]));
}
