//! Whose an image is, and who may deploy it.

use serde::{Deserialize, Serialize};

use crate::{Error, Image, ImageName, Store};

/// Room for a Keystone project's id or name.
const MAX_OWNER_CHARACTERS: usize = 255;

/// By default an image is nobody's, and anyone may deploy it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    pub owner: Option<String>,
    /// Only the owner may deploy it.
    pub private: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
    #[error(
        "an owner is 1 to {MAX_OWNER_CHARACTERS} characters, \
         with no control characters and no space at either end"
    )]
    Owner,
    #[error("a private image needs an owner, or nobody could deploy it; name one")]
    Ownerless,
}

impl Access {
    /// With no owner there is nobody to keep it for.
    pub(crate) fn private_to(owner: Option<String>) -> Self {
        let private = owner.is_some();
        Self { owner, private }
    }

    /// Whether the image may be deployed for this owner, or with `None` for nobody in particular.
    pub fn admits(&self, owner: Option<&str>) -> bool {
        !self.private || owner.is_some_and(|owner| self.owner.as_deref() == Some(owner))
    }

    pub fn check(&self) -> Result<(), AccessError> {
        let Some(owner) = &self.owner else {
            return (!self.private).then_some(()).ok_or(AccessError::Ownerless);
        };
        let valid = (1..=MAX_OWNER_CHARACTERS).contains(&owner.chars().count())
            && owner.trim() == owner
            && !owner.contains(char::is_control);
        valid.then_some(()).ok_or(AccessError::Owner)
    }

    /// An import never changes the access of an image that exists. This tells whether one that
    /// `asked` for something would be misled by that.
    pub fn contradicts(&self, asked: &Self) -> bool {
        match asked.private {
            true => self != asked,
            false => asked.owner.is_some() && !self.admits(asked.owner.as_deref()),
        }
    }
}

impl Store {
    /// Deployments that exist are not affected.
    pub fn set_access(&self, name: &ImageName, access: Access) -> Result<Image, Error> {
        self.update_image(name, |image| {
            image.access = access.clone();
            Ok(())
        })
    }
}
