//! Powering a slot on and off.

use std::time::{Duration, Instant};

use lostwax_wire::MacAddress;

use super::{Guest, WAS_STARTED};
use crate::hardware::{Button, Launch};
use crate::pool::Volume;
use crate::slot::attendant::Attendant;
use crate::{Context, Error, Result, files};

const RETRY_POWER_ON: Duration = Duration::from_secs(2);

impl Guest {
    pub(super) fn note_on(&mut self) -> Result<()> {
        self.around
            .macs_in_use
            .lock()
            .entry(self.mac())
            .or_insert_with(|| self.config.name.clone());
        let mark = self.attendant.folder.join(WAS_STARTED);
        if !mark.exists() {
            files::private()
                .open(&mark)
                .to(format_args!("write {}", mark.display()))?;
        }
        self.change(|settings| settings.is_on = true)
    }

    pub(super) fn note_off(&mut self) -> Result<()> {
        let stood_down = self.attendant.dismiss();
        self.change(|settings| settings.is_on = false)?;
        stood_down.and(self.stand_down())
    }

    pub(super) fn stand_down(&mut self) -> Result<()> {
        self.viewing.renew();
        self.attendant.dismiss()?;
        self.middleware.dismiss()?;
        self.around
            .macs_in_use
            .lock()
            .retain(|_, slot| *slot != self.config.name);
        files::remove(&self.attendant.folder.join(WAS_STARTED))
    }

    /// Leaves it off, and its volume free of I/O.
    pub(super) fn settle(&mut self) -> Result<()> {
        self.require_power(false)?;
        self.stand_down()?;
        self.volume
            .iter()
            .try_for_each(|volume| self.attendant.release(volume))
    }

    pub fn power_on(&mut self) -> Result<()> {
        if self.is_on()? && !self.settings.is_dirty {
            return Ok(());
        }
        self.next_power_on = Instant::now() + RETRY_POWER_ON;
        self.settle()?;
        if self.settings.is_dirty {
            self.wipe()?;
        }
        let mut boot = self.settings.boot;
        self.start(boot.take()).inspect_err(|_| {
            let _first_error_counts = self.hardware.power_off().and_then(|()| self.stand_down());
        })?;
        tracing::info!("powered on");
        self.is_on()?;
        self.note_on()?;
        self.change(|settings| settings.boot = boot)
    }

    fn start(&mut self, from_network: bool) -> Result<()> {
        let (mac, name) = (self.mac(), &self.config.name);
        let user = self
            .around
            .macs_in_use
            .lock()
            .entry(mac)
            .or_insert_with(|| name.clone())
            .clone();
        if user != *name {
            return Err(Error::Conflict(format!(
                "{user} is on with the same MAC address, {}",
                MacAddress(mac)
            )));
        }
        let mut launch = Launch {
            mac,
            from_network,
            has_channel: self.volume.as_ref().is_some_and(Volume::has_modules),
        };
        self.hardware.prepare(launch)?;
        if launch.has_channel
            && let Err(cause) = self.start_middleware()
        {
            self.middleware.give_up(&cause)?;
            if self.is_on()? {
                self.hardware.power_off()?;
            }
            launch.has_channel = false;
            self.hardware.prepare(launch)?;
        }
        self.attendant.connect()?;
        self.attend(Attendant::replace)?;
        self.hardware.power_on(launch)
    }

    /// Only the channel is waited for. The modules start while the guest boots.
    fn start_middleware(&mut self) -> Result<()> {
        if let Some(volume) = &self.volume {
            let data = self.around.pool.modules_folder(volume);
            self.middleware.enlist(data, volume.quotas()?)?;
        }
        self.middleware
            .replace_channel(&mut || self.hardware.plug_channel())
    }

    pub fn power_off(&mut self) -> Result<()> {
        if self.is_on().unwrap_or(false) {
            self.hardware.power_off()?;
            tracing::info!("powered off");
        }
        self.require_power(false)?;
        self.note_off()
    }

    pub fn press(&mut self, button: Button) -> Result<()> {
        match button {
            Button::Power if !self.is_on()? => Ok(()),
            _ => self
                .require_power(true)
                .and_then(|()| self.hardware.press(button)),
        }
    }
}
