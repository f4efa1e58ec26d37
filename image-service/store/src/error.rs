use std::io;
use std::path::PathBuf;

use lostwax_wire::{DeploymentId, TransferId};

use crate::{
    AccessError, BootError, ExportError, ImageName, MAX_CONFIG_DRIVE_BYTES, S3Error, Size,
    TransferError,
};

/// Why the store could not do as asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no store at {0}; check the path and that its file system is mounted, \
         or import an image to make one"
    )]
    NoStore(PathBuf),
    #[error(
        "there is no store at {0}, and --existing-store forbids a new one; \
         check the path, and that its file system is mounted"
    )]
    NotExisting(PathBuf),
    #[error(
        "there is no store at {store}, and {mount_point} is in /etc/fstab but is not mounted; \
         mount it, or take it out of that file"
    )]
    Unmounted {
        store: PathBuf,
        mount_point: PathBuf,
    },
    #[error(
        "the store at {0} has vanished: its file lostwax-store is gone; \
         mount its file system again, or put the store back"
    )]
    Vanished(PathBuf),
    #[error(
        "{0} is not a store: it has other files in images/, and no file lostwax-store; \
         check the path, or give a new folder"
    )]
    NotAStore(PathBuf),
    #[error("{0} cannot be a store; give a folder, or s3://BUCKET/PREFIX")]
    RemoteStore(PathBuf),
    #[error("another process has claimed the store {0}; stop it first")]
    Claimed(PathBuf),
    #[error("cannot use {path}: {cause}; check the store's permissions and free space")]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "cannot use {path}: {cause}; check its permissions and free space, \
         or give another folder with --cache-dir"
    )]
    Cache { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    S3(#[from] S3Error),
    #[error("cannot start a thread: {0}; check the limits on threads and memory")]
    Thread(io::Error),
    #[error("this process was paused or cut off from the store for too long; try again")]
    Paused,
    #[error(
        "a `gc` that stopped answering may yet delete {key}; \
         let it finish, or if its process is gone delete {lease} from the store"
    )]
    Contested { key: String, lease: String },
    #[error("nothing was deleted, since it is not known what {user} needs: {cause}")]
    Unmarked { user: String, cause: Box<Error> },
    #[error("{key} in the store has format version {version}; upgrade lostwax-images to read it")]
    Version { key: String, version: u32 },
    #[error("{key} in the store is damaged ({cause}); {cure}", cure = cure_for(.key))]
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
    #[error(
        "deployment {0} was made for a check or a transfer, and has no image; create one that has"
    )]
    Imageless(DeploymentId),
    #[error("a fence needs a hypervisor that stays; give the policy resident, or none")]
    FenceVanishes,
    #[error("there is no transfer {0}; it may have been deleted")]
    NoTransfer(TransferId),
    #[error("there is no checkpoint named {0}; list the checkpoints")]
    NoCheckpoint(ImageName),
    #[error(transparent)]
    Transfer(#[from] TransferError),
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

/// A backup holds no images and no transfers.
fn cure_for(key: &str) -> &'static str {
    match key.split('/').next() {
        Some(crate::MARKER_KEY) => r#"write {"version":1} to it"#,
        Some(crate::image::PREFIX) => "import the image again, with its --owner and --private",
        Some(crate::transfer::PREFIX) => "delete the transfer through the API",
        _ => "restore it from a backup, or delete it",
    }
}

impl Error {
    /// Whether this is an outage and no refusal, so that the same call may succeed later.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Io { .. } | Self::Cache { .. } | Self::Thread(_) | Self::Paused => true,
            Self::Vanished(_) => true,
            Self::S3(error) => matches!(error, S3Error::Request { .. }),
            _ => false,
        }
    }

    pub(crate) fn missing(key: String) -> Self {
        let cause = "it is missing".into();
        Self::DamagedRecord { key, cause }
    }

    /// For a file that is in the cache's folder, and no part of the store.
    pub(crate) fn in_cache(self) -> Self {
        match self {
            Self::Io { path, cause } => Self::Cache { path, cause },
            other => other,
        }
    }
}
