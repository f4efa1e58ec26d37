//! Deployment records: which node may run which image, and how far it has come.

use std::time::SystemTime;

use lostwax_wire::{DeploymentId, Key};
use serde::{Deserialize, Serialize};

use crate::chunk::Digest;
use crate::document::as_text;
use crate::gc;
use crate::import::Format;
use crate::size::MIB;
use crate::view::{self, Layout};
use crate::{
    Access, Activity, DiskHints, Error, ImageName, ImageReader, Lifecycle, Lineage, Policy,
    PolicyChange, Size, Store,
};

/// The limit that OpenStack sets.
pub const MAX_CONFIG_DRIVE_BYTES: u64 = 64 * MIB;

pub(crate) const PREFIX: &str = "deployments";

/// The folders whose objects go with a deployment. Each is named `ID` or `ID.SOMETHING`.
pub(crate) const BELONGINGS: [&str; 4] = ["config-drives", "views", "live", "revoked"];

/// What an operator asks for.
pub struct NewDeployment {
    pub image: ImageName,
    pub node: String,
    /// A raw ISO 9660 or FAT image.
    pub config_drive: Option<Vec<u8>>,
    pub hints: DiskHints,
    pub policy: PolicyChange,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Deployment {
    #[serde(with = "as_text")]
    pub id: DeploymentId,
    #[serde(with = "key_as_hex")]
    pub key: Key,
    pub created: SystemTime,
    /// It means nothing without a manifest: see [`Self::deployed_image`].
    pub image: ImageName,
    pub node: String,
    /// For whom it was made, if for anyone in particular.
    #[serde(default)]
    pub owner: Option<String>,
    pub lifecycle: Lifecycle,
    pub activity: Activity,
    pub hints: DiskHints,
    /// The smallest disk that the view fits on.
    pub required_bytes: u64,
    pub sector_bytes: u32,
    /// That of an instance which a transfer has brought, or is to bring.
    #[serde(default)]
    pub(crate) inherited: Option<Lineage>,
    /// A check has none, nor has one that a transfer made.
    pub(crate) manifest: Option<Digest>,
    pub(crate) config_drive: Option<Digest>,
}

impl Deployment {
    /// With a fresh id and key, and nothing to deploy yet.
    pub(crate) fn draw(
        image: ImageName,
        node: String,
        lifecycle: Lifecycle,
    ) -> Result<Self, Error> {
        Ok(Self {
            id: DeploymentId(random()?),
            key: Key::new(random()?),
            created: SystemTime::now(),
            image,
            node,
            owner: None,
            lifecycle,
            activity: Activity::default(),
            hints: DiskHints::default(),
            required_bytes: 0,
            sector_bytes: 0,
            inherited: None,
            manifest: None,
            config_drive: None,
        })
    }

    /// The image that it streams, if any.
    pub fn deployed_image(&self) -> Option<&ImageName> {
        self.manifest.map(|_| &self.image)
    }

    pub(crate) fn content(&self) -> Result<Digest, Error> {
        self.manifest.ok_or(Error::Imageless(self.id))
    }

    /// Equal for two deployments only if their images have the same name and the same content.
    pub fn image_identity(&self) -> [u8; 32] {
        let manifest = self.manifest.map(|it| it.to_string()).unwrap_or_default();
        blake3::hash(format!("{manifest} {}", self.image).as_bytes()).into()
    }
}

pub(crate) fn record_key(id: DeploymentId) -> String {
    format!("{PREFIX}/{id}")
}

/// Config drives hold secrets, so they stay out of the shared chunks and go with their deployment.
pub(crate) fn config_drive_key(id: DeploymentId) -> String {
    format!("config-drives/{id}")
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

fn check_config_drive(bytes: &[u8]) -> Result<(), Error> {
    if bytes.len() as u64 > MAX_CONFIG_DRIVE_BYTES {
        return Err(Error::ConfigDriveTooLarge(Size(bytes.len() as u64)));
    }
    match Format::of(bytes) {
        Format::RAW => Ok(()),
        other => Err(Error::ConfigDriveFormat(other.what())),
    }
}

impl Store {
    /// For nobody in particular, and so not of a private image.
    pub fn create_deployment(&self, new: NewDeployment) -> Result<Deployment, Error> {
        self.create_deployment_for(new, None)
    }

    /// Checks that the image can be deployed for this owner, and records a deployment with a fresh
    /// key.
    pub fn create_deployment_for(
        &self,
        new: NewDeployment,
        owner: Option<String>,
    ) -> Result<Deployment, Error> {
        let access = Access {
            owner,
            private: false,
        };
        access.check()?;
        if new.policy.fence.is_some() && new.policy.policy == Some(Policy::Vanish) {
            return Err(Error::FenceVanishes);
        }
        let config_drive = new.config_drive.as_deref();
        config_drive.map(check_config_drive).transpose()?;
        let image = self.image(&new.image)?;
        let image = image.ok_or_else(|| Error::NoImage(new.image.clone()))?;
        if !image.access.admits(access.owner.as_deref()) {
            return Err(Error::PrivateImage(image.name));
        }
        let reader = ImageReader::new(self, image.manifest)?;
        let layout = Layout::new(&image.name, &reader, config_drive)?;

        let deployment = Deployment {
            owner: access.owner,
            hints: new.hints,
            required_bytes: layout.required_bytes(),
            sector_bytes: layout.sector_bytes(),
            manifest: Some(image.manifest),
            config_drive: config_drive.map(Digest::of),
            ..Deployment::draw(image.name, new.node, Lifecycle::new(&new.policy))?
        };
        if let Some(bytes) = config_drive {
            let key = config_drive_key(deployment.id);
            self.backend.put_new(&key, bytes)?;
        }
        self.create_record(&deployment)?;
        if let Some(overtaken) = self.overtaken(&deployment)? {
            self.delete_deployment(deployment.id)?;
            return Err(overtaken);
        }
        Ok(deployment)
    }

    pub(crate) fn create_record(&self, new: &Deployment) -> Result<(), Error> {
        self.create_document(&record_key(new.id), new)?;
        self.index_new(new)
    }

    /// Why `gc` may have taken what a record that was just written refers to. If the image still
    /// has its name, then any `gc` that misses the name will find the record.
    fn overtaken(&self, new: &Deployment) -> Result<Option<Error>, Error> {
        if self
            .image(&new.image)?
            .is_none_or(|it| Some(it.manifest) != new.manifest)
        {
            return Ok(Some(Error::NoImage(new.image.clone())));
        }
        let is_late = new.created.elapsed().is_ok_and(|it| it > gc::GRACE / 2);
        Ok(is_late.then_some(Error::Paused))
    }

    pub fn deployment(&self, id: DeploymentId) -> Result<Option<Deployment>, Error> {
        self.document(&record_key(id))
    }

    pub fn deployment_ids(&self) -> Result<Vec<DeploymentId>, Error> {
        self.list(PREFIX)
    }

    /// Applies `change` to the record as it is stored, and returns the result once it is durable.
    /// If another writer comes between, `change` runs again on what that one wrote.
    pub fn update_deployment<E: From<Error>>(
        &self,
        id: DeploymentId,
        change: impl FnMut(&mut Deployment) -> Result<(), E>,
    ) -> Result<Deployment, E> {
        let updated = self.update_document(&record_key(id), change)?;
        updated.ok_or_else(|| Error::NoDeployment(id).into())
    }

    /// Revokes first and deletes the record last, so that an interrupted call can be repeated.
    pub fn delete_deployment(&self, id: DeploymentId) -> Result<(), Error> {
        self.interrupt(id, &format!("deployment {id} was deleted"))?;
        let revoked = self.update_deployment(id, |deployment| {
            deployment.lifecycle.revoke();
            Ok::<_, Error>(())
        })?;
        self.unindex(&revoked)?;
        for key in [config_drive_key(id), view::key(id), record_key(id)] {
            self.backend.delete(&key)?;
        }
        Ok(())
    }

    pub(crate) fn config_drive(&self, of: &Deployment) -> Result<Option<Vec<u8>>, Error> {
        let Some(digest) = of.config_drive else {
            return Ok(None);
        };
        let key = config_drive_key(of.id);
        match self.backend.get(&key)? {
            Some(bytes) if Digest::of(&bytes) == digest => Ok(Some(bytes)),
            _ => Err(Error::DamagedRecord {
                key,
                cause: "it does not have the recorded hash".into(),
            }),
        }
    }
}

mod key_as_hex {
    use lostwax_wire::Key;
    use serde::Serializer;

    pub use crate::document::as_text::deserialize;

    pub fn serialize<S: Serializer>(key: &Key, to: S) -> Result<S::Ok, S::Error> {
        hex::serialize(key.expose(), to)
    }
}
