//! How much an import may come to. `docs/importing.md` states the same numbers.

use super::ImportError;
use super::fault::Fault;
use crate::Size;

/// The limit for a file, for what it unpacks to, and for the disk that it describes.
pub const MAX_IMAGE_BYTES: u64 = 1 << 40;

/// Any file may expand to this much, since an empty disk packs to next to nothing.
pub(super) const FREE_EXPANSION_BYTES: u64 = 64 << 30;

/// Beyond that, each of its bytes may stand for this many.
pub(super) const MAX_EXPANSION: u64 = 4096;

/// The history that a decompressor may keep: that of `zstd --long`, and twice that of `xz -9`.
pub(super) const MAX_WINDOW_BYTES: u64 = 128 << 20;

pub(super) fn check_size(bytes: u64) -> Result<(), Fault> {
    if bytes > MAX_IMAGE_BYTES {
        return Err(Fault::TooLarge(bytes));
    }
    Ok(())
}

/// Stops a decompression bomb long before it reaches the size limit.
pub(super) fn check_expansion(packed: u64, unpacked: u64) -> Result<(), Fault> {
    if unpacked.saturating_sub(FREE_EXPANSION_BYTES) > packed.saturating_mul(MAX_EXPANSION) {
        return Err(Fault::Bomb { packed, unpacked });
    }
    Ok(())
}

/// The same check, outside a decoder.
pub(super) fn check_file_size(bytes: u64) -> Result<(), ImportError> {
    check_size(bytes).map_err(|_| ImportError::TooLarge(Size(bytes)))
}
