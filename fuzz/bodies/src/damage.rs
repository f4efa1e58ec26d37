//! Making a sound sample unsound.

use arbitrary::{Result, Unstructured};

/// Makes up to three edits, and often none, so that a conversation can get somewhere.
pub fn damage(input: &mut Unstructured<'_>, mut sample: Vec<u8>) -> Result<Vec<u8>> {
    for _ in 0..*input.choose(&[0, 0, 0, 1, 1, 2, 3])? {
        let at = input.int_in_range(0..=sample.len())?;
        let count = input.int_in_range(1..=10)?;
        let end = sample.len().min(at + count);
        match input.int_in_range(0..=5)? {
            0 => sample.truncate(at),
            1 => drop(sample.drain(at..end)),
            2 => drop(sample.splice(at..at, input.bytes(count)?.iter().copied())),
            3 => sample[at..end].fill(*input.choose(&[0, 0xFF])?),
            4 => sample[at..end]
                .iter_mut()
                .take(1)
                .for_each(|byte| *byte ^= 1 << (count % 8)),
            _ => input.fill_buffer(&mut sample[at..end])?,
        }
    }
    Ok(sample)
}
