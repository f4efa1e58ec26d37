//! Pages of a list. A marker is a place in the list's order, not an item, so a walk misses and
//! repeats nothing when items come and go.

use axum::Json;
use lostwax_store::Unreadable;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::damaged::with_damaged;

const MAX_LIMIT: usize = 1000;

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Limit(usize);

impl TryFrom<String> for Limit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse() {
            Ok(count @ 1..=MAX_LIMIT) => Ok(Self(count)),
            _ => Err(format!("it must be a whole number from 1 to {MAX_LIMIT}")),
        }
    }
}

impl Limit {
    pub fn get(self) -> usize {
        self.0
    }
}

pub struct Page<Item, Place> {
    pub items: Vec<Item>,
    /// The marker of the next page, if there is one.
    pub next: Option<Place>,
}

impl<Item: Serialize, Place: ToString> Page<Item, Place> {
    /// The first of `items`, whose places `place` tells.
    pub fn first(
        mut items: impl Iterator<Item = Item>,
        limit: Option<Limit>,
        place: impl Fn(&Item) -> Place,
    ) -> Self {
        let count = limit.map_or(usize::MAX, Limit::get);
        let first: Vec<_> = items.by_ref().take(count).collect();
        let next = items.next().and(first.last()).map(place);
        Self { items: first, next }
    }

    /// Only a call with a limit gets `next`.
    pub fn into_json(self, key: &str, limit: Option<Limit>, damaged: &[Unreadable]) -> Json<Value> {
        let mut page = json!({key: self.items});
        if limit.is_some() {
            page["next"] = json!(self.next.map(|place| place.to_string()));
        }
        Json(with_damaged(page, damaged))
    }
}
