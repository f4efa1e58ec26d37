use std::io;
use std::path::PathBuf;

use lostwax_store::Size;
use lostwax_wire::ConfigError;

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error("the node's settings will not do: {0}")]
    Settings(#[from] ConfigError),
    #[error("--root-device is not valid: {0}")]
    Hints(String),
    #[error("cannot read {path}: {cause}; give {option} a file that exists")]
    Unreadable {
        option: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{path} is too large for {option}, whose limit is {limit}")]
    TooLarge {
        option: &'static str,
        path: PathBuf,
        limit: Size,
    },
    #[error("{0} is no UEFI program; give --hypervisor the path of lostwax.efi")]
    NotEfi(PathBuf),
    #[error(
        "{0} exists, and may hold the key of a running deployment; delete it, or name another file"
    )]
    Exists(PathBuf),
    #[error("--iso and --ipxe name the same file")]
    SameFile,
    #[error("a hypervisor that stays needs a NIC of its own; give --share-nic the policy vanish")]
    SharedResident,
}
