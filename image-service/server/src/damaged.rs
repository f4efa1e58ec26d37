//! How the API and `--json` name the records that a list leaves out.

use lostwax_store::Unreadable;
use serde_json::{Value, json};

/// A list of a sound store has no `damaged`.
pub fn with_damaged(mut list: Value, damaged: &[Unreadable]) -> Value {
    if !damaged.is_empty() {
        list["damaged"] = json!(damaged);
    }
    list
}
