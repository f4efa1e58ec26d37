//! Some S3 servers take a conditional write's header and ignore it, so only a trial tells.

use std::sync::atomic::Ordering;

use super::{Backend, Bucket, Expect, Object, S3Error, S3Fault};
use crate::Error;

/// The folder of the objects that trials use.
pub(crate) const PROBES: &str = "probes";

impl Bucket {
    pub fn ensure_conditional_writes(&self) -> Result<(), Error> {
        if self.is_conditional.load(Ordering::Relaxed) {
            return Ok(());
        }
        let key = format!("{PROBES}/{}", crate::random_name()?);
        let symptom = match self.try_conditions(&key) {
            Err(Error::S3(S3Error::Request {
                fault: S3Fault::Unimplemented(_),
                ..
            })) => Some("it does not implement them"),
            other => other?,
        };
        self.discard(&[key])?;
        if let Some(symptom) = symptom {
            let store = self.url.clone();
            return Err(S3Error::Unconditional { store, symptom }.into());
        }
        self.is_conditional.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Returns the first thing that the server does wrong.
    fn try_conditions(&self, key: &str) -> Result<Option<&'static str>, Error> {
        if !self.put(key, b"first", Expect::Nothing)? {
            return Ok(Some("it refuses If-None-Match on a new key"));
        }
        let Some(first @ Object { tag: Some(_), .. }) = self.read(key)? else {
            return Ok(Some("it gives no ETag for what was just written"));
        };
        let unchanged = Expect::Unchanged(&first);
        Ok(if self.put(key, b"second", Expect::Nothing)? {
            Some("it ignores If-None-Match")
        } else if !self.put(key, b"third", unchanged)? {
            Some("it refuses If-Match with the right ETag")
        } else if self.put(key, b"fourth", unchanged)? {
            Some("it ignores If-Match")
        } else {
            None
        })
    }
}
