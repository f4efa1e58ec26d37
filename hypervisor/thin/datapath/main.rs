//! `datapath.efi`: the hypervisor's path for bulk data, for `lostwax-lab bench datapath`.
//!
//! It is compiled and linked as `lostwax.efi` is, so it has the same instructions, `memcpy` and
//! allocator. But it calls no firmware: the benchmark maps it into a process, and calls its entry.

#![no_std]
#![no_main]

extern crate alloc;

mod receiving;
mod ring;

use alloc::string::String;
use alloc::vec;
use core::fmt::Write;
use core::hint::black_box;
use core::panic::PanicInfo;
use core::slice;

use lostwax_migrate::{Packer, Space};
use lostwax_vector::{Cipher, Unit, allow};
use lostwax_wire::{CHUNK_BYTES, Message, Tag};
use spin::Once;
use spin::mutex::SpinMutex;
use talc::TalcLock;
use talc::source::Manual;

use receiving::Pair;

const HEAP_BYTES: usize = 8 << 20;

#[global_allocator]
static HEAP: TalcLock<SpinMutex<()>, Manual> = TalcLock::new(Manual);
static FAIL: Once<Fail> = Once::new();

type Chunk = [u8; CHUNK_BYTES];
type Fail = extern "sysv64" fn(text: *const u8, bytes: usize) -> !;

/// `bench/datapath/program.py` has the same layout and numbers.
#[repr(C)]
struct Order {
    clock_gettime: extern "sysv64" fn(clock: i32, time: &mut [u64; 2]) -> i32,
    fail: Fail,
    chunks: *const Chunk,
    count: usize,
    /// 0 the cipher alone, 1 unicast, 2 multicast, 3 a migration's source.
    job: usize,
    /// The MTU, or for the cipher alone a message's length.
    bytes: usize,
    /// A [`Unit`], or 0 for none.
    unit: usize,
}

/// Counts this thread's time on a CPU, as `openssl speed` does.
struct Stopwatch<'a> {
    order: &'a Order,
    nanoseconds: u64,
}

impl Stopwatch<'_> {
    fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        const THREAD_TIME: i32 = 3;
        let now = || {
            let mut time = [0; 2];
            assert_eq!((self.order.clock_gettime)(THREAD_TIME, &mut time), 0);
            time[0] * 1_000_000_000 + time[1]
        };
        let (start, result) = (now(), work());
        self.nanoseconds += now() - start;
        result
    }
}

/// Returns the nanoseconds that the node's part of the job took, or 0 if the CPU lacks the unit.
///
/// # Safety
///
/// The caller is a process on Linux, and the order's chunks are there.
#[unsafe(no_mangle)]
unsafe extern "sysv64" fn efi_main(order: &Order) -> u64 {
    static mut ARENA: [u8; HEAP_BYTES] = [0; HEAP_BYTES];
    FAIL.call_once(|| {
        // SAFETY: nothing else names the arena, and this runs once.
        unsafe { HEAP.lock().claim((&raw mut ARENA).cast(), HEAP_BYTES) };
        order.fail
    });
    let unit = Unit::ALL.into_iter().find(|&it| it as usize == order.unit);
    // SAFETY: as the caller promises.
    let chunks = unsafe {
        allow(unit);
        slice::from_raw_parts(order.chunks, order.count)
    };
    if Unit::current() != unit {
        return 0;
    }
    let mut watch = Stopwatch {
        order,
        nanoseconds: 0,
    };
    match order.job {
        0 => seal(chunks.len() * CHUNK_BYTES, order.bytes, &mut watch),
        1 => Pair::new(order.bytes).fetch(chunks, false, &mut watch),
        2 => Pair::new(order.bytes).fetch(chunks, true, &mut watch),
        3 => send(chunks, Pair::new(order.bytes), &mut watch),
        other => panic!("there is no job {other}"),
    }
    watch.nanoseconds
}

/// Each message has its own nonce, header and seal, and its own saving of the registers.
fn seal(total: usize, bytes: usize, watch: &mut Stopwatch) {
    let (cipher, mut body) = (Cipher::new(&[1; 32]), vec![0; bytes]);
    watch.time(|| {
        for count in 0..total.div_ceil(bytes) {
            black_box(cipher.seal([count as u8; 12], &[2; 16], &mut body)).expect("it is short");
        }
    });
}

/// From a guest's pages to the sealed records that a connection is given.
fn send(chunks: &[Chunk], mut pair: Pair, watch: &mut Stopwatch) {
    let (mut pages, mut frame) = (vec![0; CHUNK_BYTES], vec![0; 2 * CHUNK_BYTES]);
    let mut packer = Packer::default();
    watch.time(|| {
        for (count, chunk) in (0..).zip(chunks) {
            pages.copy_from_slice(chunk);
            let (body, bytes) = packer.pack(Space::Memory, count * CHUNK_BYTES as u64, &pages);
            assert_eq!(bytes, CHUNK_BYTES, "the data has a page of zeros");
            let tag = Tag(count);
            black_box(pair.service.seal(&Message { tag, body }, &mut frame)).expect("it fits");
        }
    });
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    let mut text = String::new();
    let _ = write!(text, "{info}");
    FAIL.wait()(text.as_ptr(), text.len())
}
