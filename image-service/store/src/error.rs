use std::io;
use std::path::PathBuf;

use lostwax_wire::DeploymentId;

use crate::{AccessError, BootError, ExportError, ImageName, MAX_CONFIG_DRIVE_BYTES, Size};

/// Why the store could not do as asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no store at {0}; check the path, or import an image to make one")]
    NoStore(PathBuf),
    #[error(
        "{0} is not a store: it has other files in images/, and no file lostwax-store; \
         check the path, or give a new folder"
    )]
    NotAStore(PathBuf),
    #[error("{0} is a URL, and only local stores are supported yet; give a folder")]
    RemoteStore(PathBuf),
    #[error("cannot use {path}: {cause}; check the store's permissions and free space")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{key} in the store has format version {version}; upgrade lostwax-images to read it")]
    Version { key: String, version: u32 },
    #[error("{key} in the store is damaged ({cause}); restore it from a backup, or delete it")]
    DamagedRecord { key: String, cause: String },
    #[error("{key} in the store is missing or damaged; import the image again to repair it")]
    DamagedContent { key: String },
    #[error("the system gives no random numbers for a key: {0}")]
    Random(#[from] getrandom::Error),
    #[error("there is no image named {0}; list the images, or import it first")]
    NoImage(ImageName),
    #[error("image {image} is in use by deployment {deployment}; revoke or delete that first")]
    ImageInUse {
        image: ImageName,
        deployment: DeploymentId,
    },
    #[error(
        "image {0} exists, with another owner or privacy; \
         change that with `lostwax-images access`, or choose another name"
    )]
    OtherAccess(ImageName),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error("image {0} is private; name its owner as the deployment's, or make it public")]
    PrivateImage(ImageName),
    #[error("there is no deployment {0}; it may have been deleted")]
    NoDeployment(DeploymentId),
    #[error("image {image} cannot be deployed: {cause}")]
    Unbootable { image: ImageName, cause: BootError },
    #[error(
        "the config drive is {0}, and the limit is {limit}; shorten the user data",
        limit = Size(MAX_CONFIG_DRIVE_BYTES)
    )]
    ConfigDriveTooLarge(Size),
    #[error("the config drive is {0}; send the raw ISO 9660 or FAT image")]
    ConfigDriveFormat(&'static str),
}

impl Error {
    /// Whether this is an outage and no refusal, so that the same call may succeed later.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Io { .. })
    }
}
