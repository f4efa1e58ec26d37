//! The CPU's random numbers.

use x86_64::instructions::random::RdRand;

/// RDRAND may briefly run dry. Its manual says that ten failures mean a broken CPU.
const TRIES: usize = 10;

pub const LACKING: &str = "this CPU has no working RDRAND, without which no session key is safe";

pub fn word() -> Option<u64> {
    RdRand::new().and_then(|source| (0..TRIES).find_map(|_| source.get_u64()))
}

pub fn bytes() -> Option<[u8; 32]> {
    let mut bytes = [0; 32];
    for piece in bytes.as_chunks_mut().0 {
        *piece = word()?.to_le_bytes();
    }
    Some(bytes)
}
