//! All that can be done to a slot. Each step leaves a state from which a new daemon goes on.

mod power;
mod volume;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use lostwax_backend::protocol::{Fill, Limits, Order};

use super::attendant::{Attendant, Charge};
use super::settings::{Boot, Settings};
use super::{Surroundings, View, Visit};
use crate::firmware::Image;
use crate::hardware::{Description, Display, Hardware};
use crate::middleware::{Kind, Middleware};
use crate::pool::{Holder, Volume};
use crate::{Error, Result, config, files};

/// In the runtime folder, which a reboot empties. A slot that should be on and is off has shut
/// itself down if this is there, and has lost its power if it is not.
const WAS_STARTED: &str = "started";

pub struct Guest {
    config: config::Slot,
    holder: Holder,
    around: Arc<Surroundings>,
    settings_file: PathBuf,
    settings: Settings,
    hardware: Box<dyn Hardware>,
    description: Description,
    attendant: Attendant,
    middleware: Middleware,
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
        (attendant, middleware): (Attendant, Middleware),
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
            middleware,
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
            middleware: self.middleware.view(),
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

    fn attend<T>(&mut self, act: fn(&mut Attendant, &mut dyn Hardware, Charge<'_>) -> T) -> T {
        let beside = self.middleware.demands();
        let charge = Charge {
            mac: self.mac(),
            volume: self.volume.as_ref(),
            limits: self.limits(),
            beside: &beside,
        };
        act(&mut self.attendant, &mut *self.hardware, charge)
    }

    /// Gives them their quotas, and what the back end leaves of the guest's limits.
    fn limit_modules(&mut self) -> Result<()> {
        let volume = self.volume.as_ref();
        let quota_of = |kind: Kind| Some(volume?.modules.get(kind.name())?.quota_bytes);
        let saved = self.middleware.set_quotas(quota_of);
        let (_, parts) = self.attend(|it, _, charge| it.claim(charge));
        self.middleware.limit(&parts);
        saved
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

    /// Brings all else in line with the power. Returns what tells of more to do.
    pub(super) fn tend(&mut self) -> Vec<OwnedFd> {
        let has_lost_power =
            self.settings.is_on && !self.attendant.folder.join(WAS_STARTED).exists();
        let mut is_tended = false;
        let outcome = match self.is_on() {
            Ok(_) if self.settings.is_dirty => self.hardware.power_off().and_then(|()| self.wipe()),
            // Its shadow rings and its unflushed writes went with the base, and it has not noticed.
            Ok(true) if has_lost_power => self.hardware.power_off(),
            Ok(true) => {
                is_tended = true;
                self.keep_running()
            }
            Ok(false) if has_lost_power && Instant::now() < self.next_power_on => return vec![],
            Ok(false) if has_lost_power => self.power_on(),
            Ok(false) => self.note_off(),
            Err(error) => self.stand_down().and(Err(error)),
        };
        let trouble = outcome.err().map(|error| error.to_string());
        if let Some(news) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            tracing::warn!("{news}");
        }
        self.trouble = trouble;
        // The dead of a slot that is not tended would end every pause at once.
        if is_tended { self.watches() } else { vec![] }
    }

    /// One is readable when a process has ended, or a new one stands by.
    pub(super) fn watches(&mut self) -> Vec<OwnedFd> {
        let mut watches = self.middleware.watches();
        watches.extend(self.attendant.backend().and_then(|it| it.deathwatch()));
        watches
    }

    fn keep_running(&mut self) -> Result<()> {
        let (tended, limited) = (self.attend(Attendant::tend), self.limit_modules());
        self.middleware
            .tend(Some(&mut || self.hardware.plug_channel()));
        let noted = self.note_on();
        let status = self.attendant.backend().map(|it| it.status.disk.clone());
        let status = status.unwrap_or_default();
        let unfilled = self.volume.as_ref().filter(|it| it.fill.is_some());
        // A fill says nothing until the service has answered.
        let is_mute = unfilled.is_some() && status.fill.is_none() && self.attendant.is_seasoned();
        if let (Some(Fill::Whole), Some(volume)) = (&status.fill, unfilled) {
            let (pool, forget_key) = (&self.around.pool, |it: &mut Volume| it.fill = None);
            self.volume = Some(pool.update(&volume.id, Some(&self.holder), forget_key)?);
        }
        tended.and(limited).and(noted)?;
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

    /// The middleware too, with the programs that are installed now. Where one does not start, the
    /// old one goes on.
    pub fn replace_backend(&mut self) -> Result<()> {
        if !self.is_on()? {
            return Ok(());
        }
        self.attend(Attendant::replace)?;
        if self.middleware.can_replace_channel() {
            self.middleware
                .replace_channel(&mut || self.hardware.plug_channel())?;
        }
        self.middleware.replace_modules()
    }

    pub fn set(&mut self, boot: Boot, limits: Option<Limits>) -> Result<()> {
        self.change(|it| (it.boot, it.limits) = (boot, limits.or(it.limits)))?;
        // A back end that has just died has a successor that gets them.
        let _given_later = self.attend(|it, _, charge| it.limit(charge));
        self.limit_modules()
    }

    pub fn set_mac(&mut self, mac: [u8; 6]) -> Result<()> {
        if mac != self.mac() {
            self.require_power(false)?;
        }
        let own = self.config.mac;
        self.change(|settings| settings.mac = Some(mac).filter(|mac| *mac != own))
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
