//! Moving a loaded PE32+ image.

/// Where the offset of the PE signature is.
const SIGNATURE_POINTER: usize = 0x3C;
/// From the signature: the COFF header, and the optional header up to its sixth directory.
const RELOCATION_DIRECTORY: usize = 24 + 112 + 5 * 8;

const PADDING: u16 = 0;
const ADDRESS_64: u16 = 10;

/// Applies the base relocations of an image that was copied `delta` bytes from where it was loaded.
///
/// Yields `None` if the table is damaged, or has a kind of entry that x86-64 code does not use.
pub fn relocate(image: &mut [u8], delta: u64) -> Option<()> {
    let directory = word(image, SIGNATURE_POINTER)? + RELOCATION_DIRECTORY;
    let mut block = word(image, directory)?;
    let end = block + word(image, directory + 4)?;
    while block < end {
        let (page, block_bytes) = (word(image, block)?, word(image, block + 4)?);
        if block_bytes < 8 {
            return None;
        }
        for at in (block + 8..block + block_bytes).step_by(2) {
            let entry = u16::from_le_bytes(*image.get(at..)?.first_chunk()?);
            match entry >> 12 {
                PADDING => {}
                ADDRESS_64 => {
                    let field = image.get_mut(page + usize::from(entry & 0xFFF)..)?;
                    let field = field.first_chunk_mut()?;
                    *field = u64::from_le_bytes(*field).wrapping_add(delta).to_le_bytes();
                }
                _ => return None,
            }
        }
        block += block_bytes;
    }
    Some(())
}

fn word(image: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize)
}
