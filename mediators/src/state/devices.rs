//! All the devices of one machine, but for its CPUs' local APICs and its root disk's controller.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::marker::PhantomData;

use lostwax_hal::{Board, DmaLog, GuestPhys, Landing, Part};

use super::{Chipset, Fate, Function, LegacyWatch, Module, Shadows, StateError};
use crate::net;
use crate::platform::{self, Configuration};

/// The guest's CPUs must be stopped for every call that does not say otherwise.
pub struct Devices<B: Board> {
    /// In the order of restoring: what carries an interrupt comes before what raises it.
    modules: Vec<Box<dyn Module>>,
    pm_timer: Option<u16>,
    shadows: Shadows,
    board: PhantomData<B>,
}

impl<B: Board> Devices<B> {
    /// Refuses a machine with a device that cannot move, and changes nothing. The guest may be
    /// running. Bridges come before the functions behind them.
    pub fn source(board: B, chipset: &Chipset, functions: &[Function]) -> Result<Self, StateError> {
        let devices = Self::destination(board, chipset, functions);
        devices.modules.iter().try_for_each(|it| it.admit())?;
        Ok(devices)
    }

    pub fn destination(board: B, chipset: &Chipset, functions: &[Function]) -> Self {
        let mut modules = platform::modules(&board, chipset);
        let mut cards = Vec::new();
        for function in functions {
            let card = net::state_module_for(&board, function);
            let card = card.filter(|_| function.fate == Fate::Moves);
            let configuration = Configuration::new(&board, function, card.is_some());
            modules.push(Box::new(configuration));
            cards.extend(card);
        }
        modules.append(&mut cards);
        Self {
            modules,
            pm_timer: chipset.pm_timer,
            shadows: Shadows::default(),
            board: PhantomData,
        }
    }

    /// The names and versions of what `save` makes, and `restore` reads.
    pub fn parts(&self) -> Vec<(String, u16)> {
        self.modules.iter().map(|it| it.part()).collect()
    }

    /// Silences the destination's devices and brings its links up, once its firmware has let go.
    pub fn prepare(&mut self) {
        self.modules.iter_mut().for_each(|it| it.prepare());
    }

    /// Whether this is a moment at which to `save`. Changes nothing.
    pub fn is_quiet(&mut self) -> bool {
        self.modules.iter().all(|it| it.is_quiet())
    }

    /// Ends all DMA, and notes the last of it. After an error the guest can simply run on, and
    /// otherwise only after a `restore`. Devices may interrupt until this returns, so the local APICs
    /// are saved after it.
    pub fn save(
        &mut self,
        watch: &LegacyWatch,
        log: &mut dyn DmaLog,
    ) -> Result<Vec<Part>, StateError> {
        self.shadows.legacy = watch.clone();
        let mut parts = Vec::new();
        let outcome = self.modules.iter_mut().try_for_each(|module| {
            parts.push(module.save(&self.shadows, log)?);
            Ok(())
        });
        if outcome.is_err() {
            for module in self.modules.iter_mut().take(parts.len()) {
                module.restore(&parts, Landing::Home, &mut self.shadows)?;
            }
        }
        outcome.map(|()| parts)
    }

    /// Whether each device has a part that it can read. Touches no device.
    pub fn check(&self, parts: &[Part]) -> Result<(), StateError> {
        self.modules.iter().try_for_each(|it| it.check(parts))
    }

    /// Memory and the local APICs must be in place. The root disk's controller comes afterwards.
    pub fn restore(
        &mut self,
        parts: &[Part],
        landing: Landing,
        watch: &mut LegacyWatch,
    ) -> Result<(), StateError> {
        self.check(parts)?;
        self.shadows.legacy = watch.clone();
        let mut modules = self.modules.iter_mut();
        let outcome = modules.try_for_each(|it| it.restore(parts, landing, &mut self.shadows));
        *watch = self.shadows.legacy.clone();
        outcome
    }

    /// The PM timer cannot be set. This is its port, and what to add to the guest's reads of it,
    /// within the timer's width.
    pub fn pm_timer_offset(&self) -> Option<(u16, u32)> {
        self.pm_timer.zip(self.shadows.pm_timer_offset)
    }

    /// For an instance that has moved before.
    pub fn set_pm_timer_offset(&mut self, offset: u32) {
        self.shadows.pm_timer_offset = Some(offset);
    }

    /// Starts to follow DMA, before any memory is copied. Returns the pages, of registers or of
    /// memory, whose writes `before_write` must see from now on.
    pub fn begin_logging(&mut self) -> Vec<GuestPhys> {
        let modules = self.modules.iter_mut();
        let mut pages: Vec<_> = modules.flat_map(|it| it.begin_logging()).collect();
        pages.sort_unstable();
        pages.dedup();
        pages
    }

    /// Sees a write of the running guest, which the caller then carries out whatever the answer.
    /// After an error the log is incomplete.
    pub fn before_write(
        &mut self,
        at: GuestPhys,
        bytes: u8,
        value: u64,
        log: &mut dyn DmaLog,
    ) -> Result<(), StateError> {
        let mut modules = self.modules.iter_mut();
        modules.try_for_each(|it| it.before_write(at, bytes, value, log))
    }

    /// Notes the rings, and the buffers that are filled and still in them.
    pub fn collect(&mut self, log: &mut dyn DmaLog) {
        self.modules.iter_mut().for_each(|it| it.collect(log));
    }
}
