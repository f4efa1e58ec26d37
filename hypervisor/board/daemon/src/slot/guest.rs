//! All that can be done to a slot. Each step leaves a state from which a new daemon goes on.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lostwax_backend::protocol::{Fill, Limits, Order};
use lostwax_wire::MacAddress;

use super::attendant::{Attendant, Charge};
use super::settings::{Boot, Settings};
use super::{Surroundings, View, Visit};
use crate::backend::SCROLLBACK;
use crate::firmware::Image;
use crate::hardware::{Button, Description, Display, Hardware, Launch};
use crate::pool::{Holder, Volume, Wish};
use crate::{Context, Error, Result, config, files};

/// In the runtime folder, which a reboot empties. A slot that should be on and is off has shut
/// itself down if this is there, and has lost its power if it is not.
const WAS_STARTED: &str = "started";
const RETRY_POWER_ON: Duration = Duration::from_secs(2);

pub struct Guest {
    config: config::Slot,
    holder: Holder,
    around: Arc<Surroundings>,
    settings_file: PathBuf,
    settings: Settings,
    hardware: Box<dyn Hardware>,
    description: Description,
    attendant: Attendant,
    volume: Option<Volume>,
    trouble: Option<String>,
    next_power_on: Instant,
    tenancy: Visit,
    viewing: Visit,
}

impl Guest {
    pub(super) fn new(
        config: &config::Slot,
        state: &Path,
        holder: Holder,
        mut hardware: Box<dyn Hardware>,
        attendant: Attendant,
        volume: Option<Volume>,
        around: Arc<Surroundings>,
    ) -> Result<Self> {
        let settings_file = state.join("settings.json");
        Ok(Self {
            config: config.clone(),
            holder,
            around,
            settings: files::load(&settings_file)?.unwrap_or_default(),
            settings_file,
            description: hardware.describe().unwrap_or_default(),
            hardware,
            attendant,
            volume,
            trouble: None,
            next_power_on: Instant::now(),
            tenancy: Visit::default(),
            viewing: Visit::default(),
        })
    }

    pub fn view(&self) -> View {
        View {
            hardware: self.description.clone(),
            mac: self.mac(),
            boot: self.settings.boot,
            limits: self.limits(),
            volume: self.volume.as_ref().map(|it| it.id.clone()),
            backend: self.attendant.view(),
            has_link: self.attendant.has_link(),
            trouble: self.trouble.clone(),
            tenancy: self.tenancy.clone(),
        }
    }

    fn mac(&self) -> [u8; 6] {
        self.settings.mac.unwrap_or(self.config.mac)
    }

    fn limits(&self) -> Limits {
        self.settings.limits.unwrap_or(self.config.limits.into())
    }

    fn change(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let mut settings = self.settings.clone();
        change(&mut settings);
        if settings != self.settings {
            files::save(&self.settings_file, &settings)?;
            self.settings = settings;
        }
        Ok(())
    }

    fn attend(
        &mut self,
        act: fn(&mut Attendant, &mut dyn Hardware, Charge<'_>) -> Result<()>,
    ) -> Result<()> {
        let charge = Charge {
            mac: self.mac(),
            volume: self.volume.as_ref(),
            limits: self.limits(),
        };
        act(&mut self.attendant, &mut *self.hardware, charge)
    }

    fn is_on(&mut self) -> Result<bool> {
        // A card that has gone has taken its board's power along.
        self.description.is_on = false;
        self.description = self.hardware.describe()?;
        Ok(self.description.is_on)
    }

    fn require_power(&mut self, wanted: bool) -> Result<()> {
        match (self.is_on().unwrap_or(false), wanted) {
            (true, false) => Err(Error::Conflict(format!(
                "{} is on; power it off first",
                self.config.name
            ))),
            (false, true) => Err(Error::Conflict(format!(
                "{} is off; power it on first",
                self.config.name
            ))),
            _ => Ok(()),
        }
    }

    /// Brings all else in line with the power. Returns what tells of the back end's death.
    pub(super) fn tend(&mut self) -> Option<OwnedFd> {
        let has_lost_power =
            self.settings.is_on && !self.attendant.folder.join(WAS_STARTED).exists();
        let outcome = match self.is_on() {
            Ok(_) if self.settings.is_dirty => self.hardware.power_off().and_then(|()| self.wipe()),
            // Its shadow rings and its unflushed writes went with the base, and it has not noticed.
            Ok(true) if has_lost_power => self.hardware.power_off(),
            Ok(true) => self.keep_running(),
            Ok(false) if has_lost_power && Instant::now() < self.next_power_on => return None,
            Ok(false) if has_lost_power => self.power_on(),
            Ok(false) => self.note_off(),
            Err(error) => self.stand_down().and(Err(error)),
        };
        let trouble = outcome.err().map(|error| error.to_string());
        if let Some(news) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            tracing::warn!("{news}");
        }
        self.trouble = trouble;
        self.attendant
            .backend()
            .filter(|it| it.is_running())?
            .deathwatch()
    }

    fn keep_running(&mut self) -> Result<()> {
        let (tended, noted) = (self.attend(Attendant::tend), self.note_on());
        let status = self.attendant.backend().map(|it| it.status.disk.clone());
        let status = status.unwrap_or_default();
        let unfilled = self.volume.as_ref().filter(|it| it.fill.is_some());
        // A fill says nothing until the service has answered.
        let is_mute = unfilled.is_some() && status.fill.is_none() && self.attendant.is_seasoned();
        if let (Some(Fill::Whole), Some(volume)) = (&status.fill, unfilled) {
            let (pool, forget_key) = (&self.around.pool, |it: &mut Volume| it.fill = None);
            self.volume = Some(pool.update(&volume.id, Some(&self.holder), forget_key)?);
        }
        tended.and(noted)?;
        let trouble = match status.fill {
            Some(Fill::Failed(cause)) => format!("cannot fill the volume: {cause:?}"),
            _ if status.has_lost_writes => {
                "the volume's storage has lost writes, so flushes fail until a power cycle".into()
            }
            _ if status.is_full => {
                "the volume's storage is full, and the guest's writes wait; make room there".into()
            }
            _ if status.is_stalled || is_mute => {
                "the volume's fill has stalled; check the image service and the storage".into()
            }
            _ => return Ok(()),
        };
        Err(Error::Conflict(trouble))
    }

    fn note_on(&mut self) -> Result<()> {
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

    fn note_off(&mut self) -> Result<()> {
        let stood_down = self.attendant.dismiss();
        self.change(|settings| settings.is_on = false)?;
        stood_down.and(self.stand_down())
    }

    fn stand_down(&mut self) -> Result<()> {
        self.viewing.renew();
        self.attendant.dismiss()?;
        self.around
            .macs_in_use
            .lock()
            .retain(|_, slot| *slot != self.config.name);
        files::remove(&self.attendant.folder.join(WAS_STARTED))
    }

    /// Leaves it off, and its volume free of I/O.
    fn settle(&mut self) -> Result<()> {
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
        let launch = Launch { mac, from_network };
        self.hardware.prepare(launch)?;
        self.attendant.connect()?;
        self.attend(Attendant::replace)?;
        self.hardware.power_on(launch)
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

    /// With the program that is installed now. If that does not start, the old one goes on.
    pub fn replace_backend(&mut self) -> Result<()> {
        match self.is_on()? {
            true => self.attend(Attendant::replace),
            false => Ok(()),
        }
    }

    pub fn set(&mut self, boot: Boot, limits: Option<Limits>) -> Result<()> {
        self.change(|it| (it.boot, it.limits) = (boot, limits.or(it.limits)))?;
        // A back end that has just died has a successor that gets them.
        let _given_later = self.attendant.limit(self.limits());
        Ok(())
    }

    pub fn set_mac(&mut self, mac: [u8; 6]) -> Result<()> {
        if mac != self.mac() {
            self.require_power(false)?;
        }
        let own = self.config.mac;
        self.change(|settings| settings.mac = Some(mac).filter(|mac| *mac != own))
    }

    /// Comes before any change of volume, so a crash between the two leaves nothing behind. A dead
    /// card does not hold its tenant up, and is wiped if it comes back.
    fn wipe(&mut self) -> Result<()> {
        self.settle()?;
        self.tenancy.renew();
        let is_dirty = self.is_on().is_err();
        if !is_dirty {
            self.hardware.wipe()?;
        }
        files::remove(&self.attendant.folder.join(SCROLLBACK))?;
        self.change(|it| (it.boot, it.is_on, it.is_dirty) = (Boot::default(), false, is_dirty))
    }

    fn make_way(&mut self) -> Result<()> {
        match &self.volume {
            Some(it) => Err(Error::Conflict(format!(
                "{} has the volume {}; delete or detach that first",
                self.config.name, it.id
            ))),
            None => self.wipe(),
        }
    }

    pub fn create_volume(&mut self, wish: Wish) -> Result<Volume> {
        self.make_way()?;
        let volume = self.around.pool.create(wish, Some(self.holder.clone()))?;
        Ok(self.volume.insert(volume).clone())
    }

    /// `None` detaches.
    pub fn attach(&mut self, id: Option<&str>) -> Result<()> {
        let (pool, holder) = (self.around.pool.clone(), self.holder.clone());
        match (self.volume.as_ref().map(|it| it.id.clone()), id) {
            (now, wanted) if now.as_deref() == wanted => {}
            (_, Some(id)) => {
                self.make_way()?;
                self.volume = Some(pool.update(id, None, |it| it.holder = Some(holder))?);
            }
            (now, None) => {
                self.wipe()?;
                pool.update(&now.unwrap_or_default(), Some(&holder), |it| {
                    it.holder = None
                })?;
                self.volume = None;
            }
        }
        Ok(())
    }

    pub(crate) fn condemn_volume(&mut self, id: &str) -> Result<()> {
        if self.volume.as_ref().is_none_or(|it| it.id != id) {
            return Err(Error::Conflict(format!(
                "the volume {id} has just been detached"
            )));
        }
        self.wipe()?;
        self.around.pool.condemn(id, Some(&self.holder))?;
        self.volume = None;
        Ok(())
    }

    pub fn check_firmware(&mut self, image: &Image<'_>) -> Result<()> {
        self.hardware.check_firmware(image)
    }

    pub fn flash(&mut self, image: &Image<'_>) -> Result<()> {
        self.hardware.flash(image)?;
        tracing::info!("flashed firmware {}", image.version);
        self.is_on().map(drop)
    }

    /// What is typed for an earlier tenant, or while it is off, is dropped.
    pub fn type_in(&mut self, tenancy: &Visit, bytes: &[u8]) {
        if let Some(backend) = self
            .attendant
            .backend()
            .filter(|_| tenancy.during(|| ()).is_some())
        {
            let _dropped = bytes
                .chunks(1024)
                .try_for_each(|it| backend.order(Order::Type(it.into())));
        }
    }

    /// The visit lasts until the next viewer, or a power-off.
    pub fn open_display(&mut self) -> Result<(Display, Visit)> {
        self.require_power(true)?;
        self.viewing.renew();
        Ok((self.hardware.open_display()?, self.viewing.clone()))
    }
}
