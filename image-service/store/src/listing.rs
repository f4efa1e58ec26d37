//! Lists that one damaged record does not spoil.

use serde::Serialize;

use crate::{Error, Store};

/// A record that is damaged, or of a later release.
#[derive(Debug, Clone, Serialize)]
pub struct Unreadable {
    pub key: String,
    /// With its cure.
    pub problem: String,
}

impl Unreadable {
    /// `None` if the error is not that of one record, as in an outage.
    pub fn of(error: &Error) -> Option<Self> {
        match error {
            Error::DamagedRecord { key, .. } | Error::Version { key, .. } => Some(Self {
                key: key.clone(),
                problem: error.to_string(),
            }),
            _ => None,
        }
    }
}

/// For showing. Whatever deletes or copies by a list must fail instead.
pub struct Listing<T> {
    pub sound: Vec<T>,
    pub damaged: Vec<Unreadable>,
}

impl Store {
    /// In the order of `names`.
    pub(crate) fn listing<N: Sync, T: Send>(
        &self,
        names: &[N],
        read: impl Fn(&N) -> Result<Option<T>, Error> + Sync,
    ) -> Result<Listing<T>, Error> {
        let records = self.each(names, |name| match read(name) {
            Ok(record) => Ok(Ok(record)),
            Err(error) => Unreadable::of(&error).map(Err).ok_or(error),
        })?;
        let (mut sound, mut damaged) = (Vec::new(), Vec::new());
        for record in records {
            match record {
                Ok(record) => sound.extend(record),
                Err(unreadable) => damaged.push(unreadable),
            }
        }
        Ok(Listing { sound, damaged })
    }
}
