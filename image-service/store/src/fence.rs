//! A deployment's fence. It is there from the deployment's creation or never, and only its rules change.

use lostwax_wire::{Edition, Rules};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Rules that an operator has given, and that are within the limits.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct FenceRules(Rules);

/// By way of a map, since serde would also take a list of a struct's fields.
impl TryFrom<Map<String, Value>> for FenceRules {
    type Error = String;

    fn try_from(given: Map<String, Value>) -> Result<Self, String> {
        let peers = given.get("peers").and_then(Value::as_array);
        if !peers.into_iter().flatten().all(Value::is_object) {
            return Err("each peer must be an object with `address` and `mac`".into());
        }
        let rules = Rules::deserialize(given).map_err(|error| error.to_string())?;
        rules.checked().map(Self).map_err(|error| error.to_string())
    }
}

impl FenceRules {
    /// The edition that follows `last`. The same rules keep their epoch, so a change can be repeated.
    pub(crate) fn after(&self, last: Option<&Edition>) -> Edition {
        Edition {
            epoch: last.map_or(1, |it| it.epoch + u64::from(it.rules != self.0)),
            rules: self.0.clone(),
        }
    }
}
