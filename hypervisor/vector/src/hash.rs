//! BLAKE3 with its own kernels, which the crate does not use on UEFI.

use core::arch::global_asm;
use core::ptr;

use blake3::hazmat::{ChainingValue, HasherExt, Mode, merge_subtrees_root};
use blake3::{BLOCK_LEN, CHUNK_LEN, Hash, Hasher};

use crate::Unit;

/// Enough for the 64 KiB in which an image travels.
const MAX_LEAVES: usize = 64;

/// From the specification, 2.2 and table 3.
const IV: [u32; 8] = [
    0x6A09_E667,
    0xBB67_AE85,
    0x3C6E_F372,
    0xA54F_F53A,
    0x510E_527F,
    0x9B05_688C,
    0x1F83_D9AB,
    0x5BE0_CD19,
];
const CHUNK_START: u8 = 1 << 0;
const CHUNK_END: u8 = 1 << 1;
const PARENT: u8 = 1 << 2;

/// The same as [`blake3::hash`].
pub fn hash(bytes: &[u8]) -> Hash {
    let mut count = bytes.len().div_ceil(CHUNK_LEN);
    let Some(unit) = Unit::current().filter(|_| (2..=MAX_LEAVES).contains(&count)) else {
        return blake3::hash(bytes);
    };
    let mut level = [ChainingValue::default(); MAX_LEAVES];
    let (leaves, rest) = bytes.as_chunks::<CHUNK_LEN>();
    // SAFETY: the unit is the current one.
    unsafe { compress(unit, leaves, &mut level) };
    if !rest.is_empty() {
        level[leaves.len()] = Hasher::new()
            .set_input_offset((bytes.len() - rest.len()) as u64)
            .update(rest)
            .finalize_non_root();
    }
    // Joining neighbours, with an odd one out moving up as it is, makes BLAKE3's tree (2.1).
    while count > 2 {
        let below = level;
        let (pairs, _) = below[..count].as_flattened().as_chunks::<BLOCK_LEN>();
        // SAFETY: as above.
        unsafe { compress(unit, pairs, &mut level) };
        if count % 2 == 1 {
            level[pairs.len()] = below[count - 1];
        }
        count = count.div_ceil(2);
    }
    merge_subtrees_root(&level[0], &level[1], Mode::Hash)
}

/// Makes the chaining value of each node: the first leaves of the input, or pairs of children.
///
/// # Safety
///
/// The unit must be the current one.
unsafe fn compress<const BYTES: usize>(
    unit: Unit,
    nodes: &[[u8; BYTES]],
    values: &mut [ChainingValue; MAX_LEAVES],
) {
    let mut inputs = [ptr::null(); MAX_LEAVES];
    let inputs = &mut inputs[..nodes.len()];
    for (input, node) in inputs.iter_mut().zip(nodes) {
        *input = node.as_ptr();
    }
    let (counting, [all, first, last]) = match BYTES {
        CHUNK_LEN => (true, [0, CHUNK_START, CHUNK_END]),
        _ => (false, [PARENT, 0, 0]),
    };
    let kernel = match unit {
        Unit::Sse41 => hash_many_sse41,
        Unit::Avx2 => hash_many_avx2,
    };
    let (count, blocks) = (inputs.len(), BYTES / BLOCK_LEN);
    let (inputs, out) = (inputs.as_ptr(), values.as_mut_ptr());
    // SAFETY: each input has that many blocks, and `values` has room for as many as `inputs`.
    unsafe {
        unit.borrow(|| {
            kernel(
                inputs, count, blocks, &IV, 0, counting, all, first, last, out,
            )
        });
    }
}

macro_rules! kernel {
    ($name:ident, $file:literal) => {
        unsafe extern "sysv64" {
            #[link_name = concat!("lostwax_", $file, "_blake3_", stringify!($name))]
            fn $name(
                inputs: *const *const u8,
                count: usize,
                blocks: usize,
                key: &[u32; 8],
                counter: u64,
                counting: bool,
                flags: u8,
                first_flags: u8,
                last_flags: u8,
                out: *mut ChainingValue,
            );
        }
        global_asm!(
            include_str!(concat!(env!("OUT_DIR"), "/", $file, ".s")),
            options(raw),
        );
    };
}

kernel!(hash_many_sse41, "hash_sse41");
kernel!(hash_many_avx2, "hash_avx2");
