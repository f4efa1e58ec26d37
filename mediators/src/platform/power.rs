//! ACPI's fixed hardware (ACPI 6.5, 4.8): which events are enabled, who gets them, and the timer.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use lostwax_hal::{Board, DmaLog, Width};
use serde::{Deserialize, Serialize};

use super::Ports;
use crate::state::{Chipset, Device, Reading, Refusal, Shadows, within};

// In the control register.
const SCI_ENABLED: u32 = 1 << 0;
/// GBL_RLS and SLP_EN, which act when they are written.
const COMMANDS: u32 = 1 << 2 | 1 << 13;

/// At 3.579545 MHz.
const FEMTOSECONDS_A_TICK: u32 = 279_365_115;

/// For the firmware to give the events up.
const HAND_OVER: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub struct State {
    enables: Vec<u16>,
    control: Option<u16>,
    /// As the guest sees it.
    timer: Option<Reading>,
}

/// A register of status bits, which writing ones clears, and the one that enables them.
struct Events {
    status: u16,
    enable: u16,
    width: Width,
}

pub struct Power<B> {
    ports: Ports<B>,
    chipset: Chipset,
    events: Vec<Events>,
}

impl<B: Board> Power<B> {
    pub(super) fn new(ports: Ports<B>, chipset: &Chipset) -> Self {
        let block = |block: &Range<u16>, width: Width| {
            let half = block.len() as u16 / 2;
            let statuses = (block.start..block.start + half).step_by(width.bytes());
            statuses.map(move |status| Events {
                status,
                enable: status + half,
                width,
            })
        };
        let fixed = block(&chipset.pm1_event, Width::Word);
        Self {
            ports,
            events: fixed.chain(block(&chipset.gpe, Width::Byte)).collect(),
            chipset: chipset.clone(),
        }
    }

    fn timer(&self, offset: u32) -> Option<Reading> {
        let port = self.chipset.pm_timer?;
        let read = || self.ports.load(port, Width::Dword).wrapping_add(offset);
        Some(Reading::take(&self.ports.clock(), || read().into()))
    }

    fn restore_control(&self, port: u16, control: u32) -> Result<(), Refusal> {
        let is_enabled = || self.ports.load(port, Width::Word) & SCI_ENABLED != 0;
        if let Some(command) = self.chipset.smi_command
            && control & SCI_ENABLED != 0
            && !is_enabled()
        {
            self.ports.write(command, self.chipset.acpi_enable);
            if !within(&self.ports.clock(), HAND_OVER, is_enabled) {
                return Err("the destination's firmware does not turn ACPI on");
            }
        }
        self.ports.store(port, Width::Word, control & !COMMANDS);
        Ok(())
    }
}

impl<B: Board> Device for Power<B> {
    type State = State;
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        "ACPI power management".into()
    }

    /// A status bit cannot be set, so the guest must see to its events first.
    fn is_quiet(&self) -> bool {
        self.events.iter().all(|it| {
            self.ports.load(it.status, it.width) & self.ports.load(it.enable, it.width) == 0
        })
    }

    fn save(&mut self, shadows: &Shadows, _: &mut dyn DmaLog) -> Result<State, Refusal> {
        let enable = |it: &Events| self.ports.load(it.enable, it.width) as u16;
        let control = |port| self.ports.load(port, Width::Word) as u16;
        Ok(State {
            enables: self.events.iter().map(enable).collect(),
            control: self.chipset.pm1_control.map(control),
            timer: self.timer(shadows.pm_timer_offset.unwrap_or(0)),
        })
    }

    fn is_sound(&self, state: &State) -> bool {
        state.enables.len() == self.events.len()
    }

    fn restore(&mut self, state: &State, shadows: &mut Shadows) -> Result<(), Refusal> {
        if let Some((port, control)) = self.chipset.pm1_control.zip(state.control) {
            self.restore_control(port, control.into())?;
        }
        for (it, &enable) in self.events.iter().zip(&state.enables) {
            // What has happened to this machine so far is not the guest's business.
            self.ports.store(it.status, it.width, it.width.mask());
            self.ports.store(it.enable, it.width, enable.into());
        }
        let mask = u32::MAX >> (32 - self.chipset.pm_timer_bits.clamp(24, 32));
        shadows.pm_timer_offset = state.timer.zip(self.timer(0)).map(|(theirs, ours)| {
            let due = theirs.at(ours.time(), FEMTOSECONDS_A_TICK);
            due.wrapping_sub(ours.count) as u32 & mask
        });
        Ok(())
    }
}
