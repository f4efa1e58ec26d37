//! What a driver has told a disk, and must find again on another.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Taskfile;

// Subcommands of SET FEATURES (ACS-3, table 107). The one that disables has the top bit set.
const WRITE_CACHE: u8 = 0x02;
const TRANSFER_MODE: u8 = 0x03;
const POWER_MANAGEMENT: u8 = 0x05;
const SATA_FEATURE: u8 = 0x10;
const DISABLE: u8 = 0x80;
const ENABLE_LOOK_AHEAD: u8 = 0xAA;
const DISABLE_LOOK_AHEAD: u8 = 0x55;

const MULTIWORD_DMA: u8 = 0x20;
const ULTRA_DMA: u8 = 0x40;

/// The SATA features whose number is also their bit in word 79 (SATA 3.2, 13.3).
const SATA_FEATURES: core::ops::RangeInclusive<u8> = 1..=7;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub write_cache: bool,
    look_ahead: bool,
    dma_mode: Option<u8>,
    power_level: Option<u8>,
    sata_features: u8,
    /// The sectors in a block of READ MULTIPLE and WRITE MULTIPLE, or 0 while those are off.
    pub multiple: u8,
}

impl Settings {
    /// From the words of IDENTIFY DEVICE.
    pub(super) fn parse(word: impl Fn(usize) -> u16) -> Self {
        let bit = |n: usize, bit: u32| word(n) >> bit & 1 == 1;
        let selected = |n: usize, kind: u8| Some(kind | (word(n) >> 8).checked_ilog2()? as u8);
        Self {
            write_cache: bit(85, 5),
            look_ahead: bit(85, 6),
            dma_mode: selected(88, ULTRA_DMA).or(selected(63, MULTIWORD_DMA)),
            power_level: bit(86, 3).then_some(word(91) as u8),
            sata_features: word(79) as u8,
            multiple: if bit(59, 8) { word(59) as u8 } else { 0 },
        }
    }

    /// The commands that give these settings to a disk that has the `present` ones.
    pub fn commands(&self, present: &Self) -> Vec<Taskfile> {
        let set = Taskfile::set_features;
        let switch = |feature, on, count| set(if on { feature } else { feature | DISABLE }, count);
        let mut commands = Vec::new();
        if self.write_cache != present.write_cache {
            commands.push(switch(WRITE_CACHE, self.write_cache, 0));
        }
        match (self.look_ahead, present.look_ahead) {
            (true, false) => commands.push(set(ENABLE_LOOK_AHEAD, 0)),
            (false, true) => commands.push(set(DISABLE_LOOK_AHEAD, 0)),
            _ => {}
        }
        if self.dma_mode != present.dma_mode {
            commands.extend(self.dma_mode.map(|mode| set(TRANSFER_MODE, mode)));
        }
        if self.power_level != present.power_level {
            let level = self.power_level;
            commands.push(switch(
                POWER_MANAGEMENT,
                level.is_some(),
                level.unwrap_or(0),
            ));
        }
        let differing = self.sata_features ^ present.sata_features;
        let features = SATA_FEATURES.filter(|n| differing >> n & 1 == 1);
        commands
            .extend(features.map(|n| switch(SATA_FEATURE, self.sata_features >> n & 1 == 1, n)));
        if self.multiple != present.multiple {
            commands.push(Taskfile::set_multiple_mode(self.multiple));
        }
        commands
    }
}

/// A mediator that can wait for a command of its own, as it may while no guest runs.
pub trait Commander {
    /// Says whether the command succeeded.
    fn run(&mut self, taskfile: Taskfile) -> bool;

    /// Asks the disk, and takes note of the answer.
    fn settings(&mut self) -> Result<Settings, &'static str>;

    /// A disk may lack some of the settings. Only a cache that the guest knows nothing of would
    /// harm it.
    fn apply(&mut self, wanted: &Settings) -> Result<(), &'static str> {
        let commands = wanted.commands(&self.settings()?);
        if commands.is_empty() {
            return Ok(());
        }
        for command in commands {
            self.run(command);
        }
        match self.settings()?.write_cache && !wanted.write_cache {
            true => Err("the new disk's write cache cannot be turned off"),
            false => Ok(()),
        }
    }
}
