//! What Redfish has set for a slot. It outlasts a restart of the server.

use lostwax_backend::protocol::Limits;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// It is powered on again after the server has lost power.
    pub is_on: bool,
    /// Its card was out of reach when its tenant left.
    pub is_dirty: bool,
    pub boot: Boot,
    /// In place of the configuration's.
    pub mac: Option<[u8; 6]>,
    pub limits: Option<Limits>,
}

/// Redfish's boot override, by its names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot {
    pub target: BootTarget,
    pub duration: Duration,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum BootTarget {
    #[default]
    None,
    Hdd,
    Pxe,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duration {
    #[default]
    Disabled,
    Once,
    Continuous,
}

impl Boot {
    /// Whether this power-on is from the network. It uses up an override for one.
    pub(super) fn take(&mut self) -> bool {
        let from_network = self.target == BootTarget::Pxe && self.duration != Duration::Disabled;
        if self.duration == Duration::Once {
            *self = Self::default();
        }
        from_network
    }
}
