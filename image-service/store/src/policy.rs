//! What an operator may change about a deployment while it runs.

use std::collections::BTreeMap;

use lostwax_wire::Moderation;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::FenceRules;
use crate::document::whole_number;

/// What becomes of the hypervisor once the disk is whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// It leaves when it is released.
    #[default]
    Vanish,
    /// It sleeps under the OS, on this boot and every later one.
    Resident,
}

/// What is `None` stays as it is, which for a new deployment is on, and [`Policy::Vanish`].
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyChange {
    pub policy: Option<Policy>,
    pub creator: Option<String>,
    pub background_copy: Option<bool>,
    pub boot_profile: Option<bool>,
    #[serde(default)]
    pub moderation: ModerationChange,
    /// It gives a new deployment a fence, and with it [`Policy::Resident`].
    pub fence: Option<FenceRules>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Setting {
    GuestIoThreshold,
    WriteIntervalMs,
    SuspendIntervalMs,
    BusySharePercent,
}

impl Setting {
    const ALL: [Self; 4] = [
        Self::GuestIoThreshold,
        Self::WriteIntervalMs,
        Self::SuspendIntervalMs,
        Self::BusySharePercent,
    ];

    fn limit(self) -> u32 {
        match self {
            Self::GuestIoThreshold => 10_000_000,
            Self::WriteIntervalMs => 60_000,
            Self::SuspendIntervalMs => 600_000,
            Self::BusySharePercent => 100,
        }
    }

    fn check(self, value: &Value) -> Result<Option<u32>, OutOfRange> {
        let max = self.limit();
        match whole_number(value) {
            Some(number) if number <= max.into() => Ok(Some(number as u32)),
            None if value.is_null() => Ok(None),
            _ => Err(OutOfRange(serde_json::json!(self), max)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0} must be a whole number from 0 to {1}, or null for the default")]
pub struct OutOfRange(Value, u32);

/// A JSON merge patch: null puts back the default, of one setting or of all.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Option<BTreeMap<Setting, Value>>")]
pub struct ModerationChange(BTreeMap<Setting, Option<u32>>);

impl TryFrom<Option<BTreeMap<Setting, Value>>> for ModerationChange {
    type Error = OutOfRange;

    fn try_from(given: Option<BTreeMap<Setting, Value>>) -> Result<Self, OutOfRange> {
        let given = given.unwrap_or_else(|| Setting::ALL.map(|it| (it, Value::Null)).into());
        let check = |(setting, value): (Setting, _)| Ok((setting, setting.check(&value)?));
        given
            .into_iter()
            .map(check)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// Only the values that were given, so that the others follow each release's defaults.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GivenModeration(BTreeMap<Setting, u32>);

impl GivenModeration {
    pub fn apply(&mut self, change: &ModerationChange) {
        for (&setting, value) in &change.0 {
            match *value {
                Some(value) => self.0.insert(setting, value),
                None => self.0.remove(&setting),
            };
        }
    }

    pub fn with_defaults(&self) -> Moderation {
        let mut all = Moderation::default();
        for (setting, &value) in &self.0 {
            match setting {
                Setting::GuestIoThreshold => all.guest_io_threshold = value,
                Setting::WriteIntervalMs => all.write_interval_ms = value,
                Setting::SuspendIntervalMs => all.suspend_interval_ms = value,
                Setting::BusySharePercent => all.busy_share_percent = value as u8,
            }
        }
        all
    }
}
