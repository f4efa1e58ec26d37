//! The body of `PATCH /v1/images/{name}`.

use lostwax_store::{Access, Error, ExportChange, ExportError, Image, ImageName, Store};
use serde::{Deserialize, Deserializer};

use super::body::Object;

/// What is left out stays as it is.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImageChange {
    #[serde(default, deserialize_with = "present")]
    owner: Option<Option<String>>,
    #[serde(default, deserialize_with = "present")]
    private: Option<bool>,
    #[serde(default, deserialize_with = "present")]
    exports: Option<Object<ExportChange>>,
}

/// Tells null from absence.
fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl ImageChange {
    /// It takes two writes. If the second is refused, the first is undone.
    pub fn apply(self, store: &Store, name: &ImageName) -> Result<Image, Error> {
        let exports = self.exports.map(|it| it.0);
        let opens = |it: ExportChange| it.nbd == Some(true) || it.aoe.flatten().is_some();
        if self.private == Some(true) && exports.is_some_and(opens) {
            return Err(ExportError::Private(name.clone()).into());
        }
        let mut before = Access::default();
        let changed = store.update_image(name, |image| {
            before = image.access.clone();
            image.access = Access {
                owner: self.owner.clone().unwrap_or_else(|| before.owner.clone()),
                private: self.private.unwrap_or(before.private),
            };
            Ok::<_, Error>(())
        })?;
        let Some(exports) = exports else {
            return Ok(changed);
        };
        store.set_exports(name, exports).or_else(|refusal| {
            store.update_image(name, |now| {
                if now.access == changed.access {
                    now.access = before.clone();
                }
                Ok::<_, Error>(())
            })?;
            Err(refusal)
        })
    }
}
