//! Giving a slot a volume, and taking it away.

use super::Guest;
use crate::backend::SCROLLBACK;
use crate::pool::{ModuleChanges, Volume, Wish};
use crate::slot::Boot;
use crate::{Error, Result, files};

impl Guest {
    /// Comes before any change of volume, so a crash between the two leaves nothing behind. A dead
    /// card does not hold its tenant up, and is wiped if it comes back.
    pub(super) fn wipe(&mut self) -> Result<()> {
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
                for kind in pool.get(id)?.quotas()?.into_keys() {
                    kind.check_installed(&self.around.programs)?;
                }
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

    fn require_volume(&self, id: &str) -> Result<()> {
        if self.volume.as_ref().is_none_or(|it| it.id != id) {
            return Err(Error::Conflict(format!(
                "the volume {id} has just been detached"
            )));
        }
        Ok(())
    }

    /// A quota holds at once, and the rest from the next power-on.
    pub(crate) fn change_modules(&mut self, id: &str, changes: &ModuleChanges) -> Result<Volume> {
        self.require_volume(id)?;
        let (pool, holder) = (&self.around.pool, Some(&self.holder));
        let volume = pool.change_modules(id, holder, changes)?;
        self.volume = Some(volume.clone());
        self.limit_modules().map(|()| volume)
    }

    pub(crate) fn condemn_volume(&mut self, id: &str) -> Result<()> {
        self.require_volume(id)?;
        self.wipe()?;
        self.around.pool.condemn(id, Some(&self.holder))?;
        self.volume = None;
        Ok(())
    }
}
