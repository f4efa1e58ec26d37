//! Finding the disk in an index or a manifest, as Ironic and `oras push` lay it out.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::Checksum;

/// The hypervisor's, under both its names.
const ARCHITECTURES: [&str; 2] = ["amd64", "x86_64"];

/// Values of the `disktype` annotation, the smallest download first. Others come after these.
const DISK_TYPES: [&str; 4] = ["qcow2", "qemu", "raw", "applehv"];

const CONTAINER_CONFIGS: [&str; 2] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
];

/// How many entries a message lists.
const MAX_LISTED: usize = 8;

/// Why a reference leads to no disk.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArtifactError {
    #[error("is a container image, not a disk image; push the disk's file with `oras push`")]
    Container,
    #[error("has {0} files, and a disk image is one; push the disk's file alone")]
    Layers(usize),
    #[error("has nothing for x86_64 in its index ({0}); name an entry by its digest")]
    Architecture(String),
    #[error("is an index with several entries that fit ({0}); name one by its digest")]
    Ambiguous(String),
    #[error("leads through too many indexes; name the disk's manifest by its digest")]
    Nested,
    #[error("is no OCI index or manifest; check that the host is a registry")]
    Malformed,
    #[error("has a {0} that does not match its digest; push it again, or check the registry")]
    Digest(&'static str),
}

/// An index, or a manifest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Manifest {
    schema_version: u32,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Config>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    media_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub digest: Checksum,
    pub size: u64,
    #[serde(default)]
    media_type: String,
    annotations: Option<BTreeMap<String, String>>,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: Option<String>,
}

pub(super) enum Step {
    Manifest(Checksum),
    Layer(Descriptor),
}

impl Manifest {
    pub fn step(self) -> Result<Step, ArtifactError> {
        if let Some(entries) = self.manifests {
            return choose(&entries).map(Step::Manifest);
        }
        let mut layers = self.layers.unwrap_or_default();
        let config = self.config.and_then(|config| config.media_type);
        // `oras push` also calls a file a tar layer, but gives it a title.
        let is_file_system =
            |it: &Descriptor| it.media_type.contains(".tar") && it.title().is_none();
        let is_container = config.is_some_and(|it| CONTAINER_CONFIGS.contains(&&*it))
            && layers.iter().all(is_file_system);
        // Docker's first schema knew nothing but containers.
        if is_container || self.schema_version == 1 {
            return Err(ArtifactError::Container);
        }
        match layers.len() {
            1 => Ok(Step::Layer(layers.remove(0))),
            count => Err(ArtifactError::Layers(count)),
        }
    }
}

fn choose(entries: &[Descriptor]) -> Result<Checksum, ArtifactError> {
    let is_ours = |it: &&Descriptor| {
        it.architecture()
            .is_none_or(|it| ARCHITECTURES.contains(&it))
    };
    let mut fitting: Vec<_> = entries.iter().filter(is_ours).collect();
    let Some(best) = fitting.iter().copied().min_by_key(|it| it.rank()) else {
        return Err(ArtifactError::Architecture(list(entries.iter())));
    };
    fitting.retain(|entry| entry.rank() == best.rank());
    if fitting.iter().any(|entry| entry.digest != best.digest) {
        return Err(ArtifactError::Ambiguous(list(fitting.into_iter())));
    }
    Ok(best.digest.clone())
}

fn list<'a>(entries: impl Iterator<Item = &'a Descriptor>) -> String {
    let described = entries.take(MAX_LISTED).map(|entry| {
        let words = [entry.architecture(), entry.annotation("disktype")];
        let words = words.into_iter().flatten();
        let words: String = words
            .map(|it| format!("{:.32} ", it.escape_debug().to_string()))
            .collect();
        format!("{words}@{}", entry.digest)
    });
    described.collect::<Vec<_>>().join(", ")
}

impl Descriptor {
    pub fn title(&self) -> Option<&str> {
        self.annotation("org.opencontainers.image.title")
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(name).map(String::as_str)
    }

    fn architecture(&self) -> Option<&str> {
        let stated = self
            .platform
            .as_ref()
            .and_then(|it| it.architecture.as_deref());
        let stated = stated.filter(|it| !it.is_empty());
        stated.or(self.annotation("architecture"))
    }

    /// The lowest is the best.
    fn rank(&self) -> (usize, bool) {
        let by_type = self.annotation("disktype").map_or(usize::MAX, |stated| {
            let known = DISK_TYPES.iter().position(|known| *known == stated);
            known.unwrap_or(DISK_TYPES.len())
        });
        (by_type, self.architecture().is_none())
    }
}
