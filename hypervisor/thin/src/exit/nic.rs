//! The guest's accesses to a mediated NIC.
//!
//! One that finds the card handed back is repeated, and then meets no trap.

use lostwax_hal::Width;
use lostwax_x86::emulate::{Device, Later};

use super::memory::Page;
use super::ports::width_of;
use crate::machine::config::CONVENTIONAL_BYTES;
use crate::nic::{self, Card};

/// A page that is trapped for a NIC's sake. Only the registers and the configuration are in those
/// pages: the guest finds no flash and no MSI-X table.
pub struct NicPage(pub Page);

enum Target {
    Register(&'static Card, usize),
    Config(&'static Card, usize),
    ExtendedConfig,
    Nothing,
}

fn target_at(at: u64) -> Target {
    let config = nic::cards().iter().find_map(|card| {
        let page = card.config_page.as_ref().filter(|it| it.contains(&at))?;
        Some((card, (at - page.start) as usize))
    });
    match (config, nic::placed_at(at)) {
        (Some((_, CONVENTIONAL_BYTES..)), _) => Target::ExtendedConfig,
        (Some((card, offset)), _) => Target::Config(card, offset),
        (None, Some(card)) => Target::Register(card, at.wrapping_sub(card.place().start) as usize),
        (None, None) => Target::Nothing,
    }
}

/// An access of 64 bits is two, the low half first. Each comes with its distance from the start.
fn parts(bytes: u8) -> impl Iterator<Item = (u64, Width)> {
    let width = width_of(bytes).unwrap_or(Width::Dword);
    let distances = (0..bytes.into()).step_by(width.bytes());
    distances.map(move |distance| (distance, width))
}

/// What is not there reads as all ones, unless it is there again.
fn absent(width: Width) -> Option<u32> {
    let is_mediated = |card: &Card| card.with(|_| ()).is_some();
    nic::cards().iter().all(is_mediated).then(|| width.mask())
}

impl Device for NicPage {
    fn load(&mut self, start: u64, bytes: u8) -> Result<u64, Later> {
        parts(bytes).try_fold(0, |value, (distance, width)| {
            let at = start + distance;
            let part = match target_at(at) {
                Target::Register(card, offset) => card.with(|it| it.guest_read(offset, width)),
                Target::Config(card, offset) => {
                    card.with(|it| it.guest_reads_config(offset, width))
                }
                Target::ExtendedConfig => Some(self.0.load(at, width as u8)? as u32),
                Target::Nothing => absent(width),
            };
            Ok(value | u64::from(part.ok_or(Later)? & width.mask()) << (8 * distance))
        })
    }

    fn store(&mut self, start: u64, bytes: u8, value: u64) -> Result<(), Later> {
        parts(bytes).try_for_each(|(distance, width)| {
            let part = (value >> (8 * distance)) as u32 & width.mask();
            let done = match target_at(start + distance) {
                Target::Register(card, offset) => {
                    card.with(|it| it.guest_write(offset, width, part))
                }
                Target::Config(card, offset) => card.configure(offset, width, part),
                Target::ExtendedConfig | Target::Nothing => absent(width).map(drop),
            };
            done.ok_or(Later)
        })
    }
}
