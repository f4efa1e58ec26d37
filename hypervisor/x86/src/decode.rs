//! Reading the instruction that a guest stopped at.

use iced_x86::{Decoder, DecoderOptions, Instruction};
use lostwax_hal::GuestMemory;

use crate::paging::{self, PAGE};
use crate::state::GuestState;

pub(crate) const MAX_INSTRUCTION_BYTES: usize = 15;

pub(crate) fn decode(state: &GuestState, memory: &impl GuestMemory) -> Option<Instruction> {
    let mut bytes = [0; MAX_INSTRUCTION_BYTES];
    let fetched = fetch(state, memory, &mut bytes);
    let decoder = Decoder::try_new(state.bitness(), &bytes[..fetched], DecoderOptions::AMD);
    Some(decoder.ok()?.decode()).filter(|instruction| !instruction.is_invalid())
}

/// Builds the decoder's tables now, so that the first exit need not.
pub fn prepare() {
    let _ = Decoder::try_new(64, &[], DecoderOptions::AMD);
}

/// Returns how many bytes could be read: a short instruction may end just before an unmapped page.
pub(crate) fn fetch(state: &GuestState, memory: &impl GuestMemory, bytes: &mut [u8]) -> usize {
    let start = state.linear_rip();
    let (first, second) = bytes.split_at_mut(bytes.len().min((PAGE - start % PAGE) as usize));
    let mut fetched = 0;
    for part in [first, second].into_iter().filter(|part| !part.is_empty()) {
        let address = paging::translate(state, memory, start.wrapping_add(fetched as u64));
        if address.is_none_or(|address| memory.read(address, part).is_err()) {
            break;
        }
        fetched += part.len();
    }
    fetched
}
