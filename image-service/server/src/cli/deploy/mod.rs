//! `deploy`: a deployment and its boot media, with no OpenStack.

mod error;
mod ipxe;
mod iso;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{self, Path, PathBuf};

use lostwax_store::{
    DiskHints, ImageName, MAX_CONFIG_DRIVE_BYTES, NewDeployment, Policy, PolicyChange, Size,
};
use lostwax_wire::{BootConfig, Credentials, MacAddress, Selector, UnknownSelector};
use serde_json::{Map, Value, json};

pub use error::DeployError;

use super::draft::Draft;
use super::fence::read_rules;
use super::words::texts;
use super::{Error, Output, StoreOptions};
use ipxe::PlainUrl;

const INSTALLED_HYPERVISOR: &str = "/usr/share/lostwax/lostwax.efi";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("media").required(true).multiple(true))]
pub struct Options {
    /// The image's name
    image: ImageName,
    /// The MAC address of the node's management NIC
    #[arg(long)]
    mac: MacAddress,
    /// Where the node reaches `serve --wire`. Give one for each replica
    #[arg(long, required = true, value_name = "IP:PORT", value_delimiter = ',')]
    service: Vec<SocketAddrV4>,
    /// Write a boot ISO, which also boots from a USB stick
    #[arg(long, group = "media", value_name = "FILE")]
    iso: Option<PathBuf>,
    /// Write an iPXE script
    #[arg(long, group = "media", value_name = "FILE")]
    ipxe: Option<PathBuf>,
    /// The lostwax.efi for the ISO [default: the one that came with this program]
    #[arg(long, value_name = "FILE", requires = "iso")]
    hypervisor: Option<PathBuf>,
    /// Where iPXE gets lostwax.efi: a URL, or a path relative to the script's URL
    #[arg(
        long,
        value_name = "URL",
        default_value = "lostwax.efi",
        requires = "ipxe"
    )]
    hypervisor_url: PlainUrl,
    /// The management NIC's address [default: by DHCP]
    #[arg(long, value_name = "IP/PREFIX", value_parser = one_word)]
    address: Option<String>,
    /// The router between that address and the service
    #[arg(long, value_name = "IP", requires = "address")]
    gateway: Option<Ipv4Addr>,
    /// The 802.1Q tag of the management network
    #[arg(long, value_name = "TAG")]
    vlan: Option<u16>,
    /// The longest IP packet that the path to the service carries [default: 1500]
    #[arg(long, value_name = "BYTES")]
    mtu: Option<u16>,
    /// A label for the node [default: its MAC address]
    #[arg(long, value_name = "TEXT")]
    node: Option<String>,
    /// Whose deployment it is. A private image takes only its own owner
    #[arg(long, value_name = "TEXT")]
    owner: Option<String>,
    /// A raw ISO 9660 or FAT image for the guest, as cloud-init reads it
    #[arg(long, value_name = "FILE")]
    config_drive: Option<PathBuf>,
    /// A hint that picks the root disk, as `serial=S1` or `size=>= 400`. All must match
    #[arg(long, value_name = "NAME=VALUE")]
    root_device: Vec<String>,
    /// Once the disk is whole, the hypervisor can `vanish`, or stay `resident` at every boot
    /// [default: vanish, and resident with --fence]
    #[arg(long, value_name = "NAME", value_parser = policy)]
    policy: Option<Policy>,
    /// Fence the instance by the rules in a JSON file, such as
    /// {"addresses": ["10.0.0.5"], "peers": [{"address": "10.0.0.6", "mac": "52:54:00:00:00:06"}],
    /// "networks": ["10.9.0.0/24"]}
    #[arg(long, value_name = "FILE", conflicts_with = "share_nic")]
    fence: Option<PathBuf>,
    /// Let the instance use the management NIC too, as on a server that has no other
    #[arg(long)]
    share_nic: bool,
    /// The PCI devices that a resident instance's OS is not to see, as `usb,vga,1a03:2000,00:1f.2`
    #[arg(long, value_name = "DEVICES", value_delimiter = ',', value_parser = selector)]
    hide: Vec<Selector>,
}

pub fn run(store: &StoreOptions, options: &Options, output: Output) -> Result<(), Error> {
    // All that can be refused is, before there is a deployment.
    if options.share_nic && options.policy == Some(Policy::Resident) {
        return Err(DeployError::SharedResident.into());
    }
    let mut config = options.boot_config()?;
    let hypervisor = options.iso.as_ref().map(|_| options.read_hypervisor());
    let hypervisor = hypervisor.transpose()?.unwrap_or_default();
    let read_drive = |path| read("--config-drive", path, MAX_CONFIG_DRIVE_BYTES);
    let new = NewDeployment {
        image: options.image.clone(),
        node: options.node.clone().unwrap_or(options.mac.to_string()),
        config_drive: options
            .config_drive
            .as_deref()
            .map(read_drive)
            .transpose()?,
        hints: options.hints()?,
        policy: PolicyChange {
            policy: options.policy,
            fence: options.fence.as_deref().map(read_rules).transpose()?,
            ..PolicyChange::default()
        },
    };
    let place = |path: &Option<PathBuf>| path.as_ref().and_then(|it| path::absolute(it).ok());
    if place(&options.iso) == place(&options.ipxe) {
        return Err(DeployError::SameFile.into());
    }
    let iso = options.iso.as_deref().map(Medium::new).transpose()?;
    let ipxe = options.ipxe.as_deref().map(Medium::new).transpose()?;

    let store = store.open()?;
    let deployment = store.create_deployment_for(new, options.owner.clone())?;
    let id = deployment.id;
    config.credentials = Credentials {
        deployment: id,
        key: deployment.key,
    };
    let disc = || iso::build(&hypervisor, &config.to_text());
    let script = || Ok(ipxe::script(&options.hypervisor_url, &config).into_bytes());
    // Nobody has the key of a deployment whose files were not all written.
    let withdraw = |_: &Error| drop(store.delete_deployment(id));
    if let Some(iso) = iso {
        iso.write(disc()).inspect_err(withdraw)?;
    }
    if let Some(ipxe) = ipxe {
        let remove_iso = |_: &Error| drop(options.iso.as_ref().map(fs::remove_file));
        let written = ipxe.write(script());
        written.inspect_err(withdraw).inspect_err(remove_iso)?;
    }
    if let Some(own) = options.service.iter().find(|it| it.ip().is_loopback()) {
        eprintln!(
            "lostwax-images: warning: no node can reach {own}, which is on loopback; \
             give `serve --wire` and --service an address on the node's network"
        );
    }

    let files = [&options.iso, &options.ipxe].map(|it| it.as_ref().map(|it| it.to_string_lossy()));
    let named: Vec<_> = files.iter().flatten().cloned().collect();
    let release = format!("have the hypervisor leave with:\n  lostwax-images release {id} --wait");
    let until = match deployment.lifecycle.policy() {
        _ if config.fence => format!(
            "at every start, and from nothing else. Change its rules with:\n  \
             lostwax-images fence {id} FILE"
        ),
        Policy::Vanish => format!("until the copy is complete, and {release}"),
        Policy::Resident => format!("at every start. To end that, {release}"),
    };
    let text = format!(
        "Created deployment {id}. Its key is in {}.\nBoot the node from that {until}",
        named.join(" and "),
    );
    let [iso, ipxe] = files;
    output.print(
        &json!({"id": id.to_string(), "iso": iso, "ipxe": ipxe}),
        &text,
    )
}

impl Options {
    /// As the hypervisor itself would read it, but with blank credentials.
    fn boot_config(&self) -> Result<BootConfig, DeployError> {
        let services: Vec<_> = self.service.iter().map(ToString::to_string).collect();
        let hide = texts(&self.hide).join(",");
        let settings = [
            ("version", Some("1".into())),
            ("deployment", Some("0".repeat(32))),
            ("key", Some("0".repeat(64))),
            ("service", Some(services.join(","))),
            ("mac", Some(self.mac.to_string())),
            ("address", self.address.clone()),
            ("gateway", self.gateway.map(|it| it.to_string())),
            ("vlan", self.vlan.map(|it| it.to_string())),
            ("mtu", self.mtu.map(|it| it.to_string())),
            ("hide", Some(hide).filter(|it| !it.is_empty())),
            ("fence", self.fence.as_ref().map(|_| "yes".into())),
            ("share", self.share_nic.then(|| "yes".into())),
        ];
        let line = |(name, value): (_, Option<String>)| Some(format!("{name} = {}\n", value?));
        let text: String = settings.into_iter().filter_map(line).collect();
        Ok(BootConfig::parse(text.as_bytes())?)
    }

    fn hints(&self) -> Result<DiskHints, DeployError> {
        let mut hints = Map::new();
        for hint in &self.root_device {
            let malformed = || DeployError::Hints(format!("{hint:?} is not NAME=VALUE"));
            let (name, value) = hint.split_once('=').ok_or_else(malformed)?;
            let name = name.trim().to_ascii_lowercase();
            let value = match value.trim().to_ascii_lowercase().parse() {
                Ok(flag) if name == "rotational" => Value::Bool(flag),
                _ => value.trim().into(),
            };
            if hints.insert(name.clone(), value).is_some() {
                return Err(DeployError::Hints(format!("`{name}` is given twice")));
            }
        }
        serde_json::from_value(hints.into()).map_err(|error| DeployError::Hints(error.to_string()))
    }

    fn read_hypervisor(&self) -> Result<Vec<u8>, DeployError> {
        let program = std::env::current_exe().unwrap_or_default();
        let built = program.with_file_name("../lostwax.efi");
        let path = self.hypervisor.clone().or(built.exists().then_some(built));
        let path = path.unwrap_or(INSTALLED_HYPERVISOR.into());
        let bytes = read("--hypervisor", &path, iso::MAX_HYPERVISOR_BYTES)?;
        let is_efi = bytes.starts_with(b"MZ");
        is_efi.then_some(bytes).ok_or(DeployError::NotEfi(path))
    }
}

fn selector(text: &str) -> Result<Selector, UnknownSelector> {
    text.trim().parse()
}

fn policy(text: &str) -> Result<Policy, &'static str> {
    serde_json::from_value(text.to_ascii_lowercase().into()).map_err(|_| "give vanish or resident")
}

/// So that it cannot add a line to the settings.
fn one_word(text: &str) -> Result<String, &'static str> {
    let is_word = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "./".contains(c));
    is_word
        .then(|| text.into())
        .ok_or("give one like 192.0.2.10/24")
}

fn read(option: &'static str, path: &Path, limit: u64) -> Result<Vec<u8>, DeployError> {
    let mut bytes = Vec::new();
    let length = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    let path = path.into();
    match length {
        Ok(length) if length as u64 <= limit => Ok(bytes),
        Ok(_) => Err(DeployError::TooLarge {
            option,
            path,
            limit: Size(limit),
        }),
        Err(cause) => Err(DeployError::Unreadable {
            option,
            path,
            cause,
        }),
    }
}

/// A new file that only its owner can read.
struct Medium<'a> {
    path: &'a Path,
    draft: Draft,
}

impl<'a> Medium<'a> {
    fn new(path: &'a Path) -> Result<Self, Error> {
        if path.symlink_metadata().is_ok() {
            return Err(DeployError::Exists(path.into()).into());
        }
        let medium = Draft::private(path).map(|draft| Self { path, draft });
        medium.map_err(|cause| Error::Write(path.into(), cause))
    }

    fn write(mut self, content: io::Result<Vec<u8>>) -> Result<(), Error> {
        content
            .and_then(|bytes| self.draft.file.write_all(&bytes))
            .and_then(|()| self.draft.publish())
            .map_err(|cause| Error::Write(self.path.into(), cause))
    }
}
