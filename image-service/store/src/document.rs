//! Small versioned JSON objects, which change only by conditional writes.

use std::str::FromStr;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::backend::Expect;
use crate::{Error, Store};

const VERSION: u32 = 1;

/// That of a document which holds a fence, at any depth. A release from before fences would ignore
/// the member, serve the instance unfenced and write the document back without it.
const FENCED_VERSION: u32 = 2;
/// Within a text its quotes would be escaped.
const FENCE_MEMBER: &str = r#""fence":{"#;

/// A document's last member is a hash of all the bytes before it. One that lacks it is taken on
/// trust, as it comes from an earlier release or has been edited on purpose.
const CHECK_START: &str = r#","check":""#;
const CHECK_DIGITS: usize = 16;
const CHECK_END: &str = r#""}"#;

fn check_of(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..CHECK_DIGITS].into()
}

fn fails_its_check(bytes: &[u8]) -> Option<bool> {
    let rest = bytes.strip_suffix(CHECK_END.as_bytes())?;
    let (rest, digits) = rest.split_last_chunk::<CHECK_DIGITS>()?;
    Some(check_of(rest.strip_suffix(CHECK_START.as_bytes())?).as_bytes() != digits)
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    content: &'a T,
}

pub(crate) fn encode<T: Serialize>(content: &T) -> Vec<u8> {
    let as_version = |version| {
        let document = Versioned { version, content };
        serde_json::to_string(&document).expect("documents are structs with text keys")
    };
    let mut text = as_version(VERSION);
    if text.contains(FENCE_MEMBER) {
        text = as_version(FENCED_VERSION);
    }
    let open = text.strip_suffix('}').expect("it is an object");
    let check = check_of(open.as_bytes());
    [open, CHECK_START, &check, CHECK_END].concat().into()
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Probe {
        version: u32,
    }

    // The parser's own message may quote the document, and so a deployment's key.
    let damaged = |error: serde_json::Error| Error::DamagedRecord {
        key: key.into(),
        cause: format!("at line {}, column {}", error.line(), error.column()),
    };
    let Probe { version } = serde_json::from_slice(bytes).map_err(damaged)?;
    let is_fenced = || str::from_utf8(bytes).is_ok_and(|text| text.contains(FENCE_MEMBER));
    if version != VERSION && !(version == FENCED_VERSION && is_fenced()) {
        let key = key.into();
        return Err(Error::Version { key, version });
    }
    if fails_its_check(bytes) == Some(true) {
        let (key, cause) = (key.into(), "it does not match its check".into());
        return Err(Error::DamagedRecord { key, cause });
    }
    serde_json::from_slice(bytes).map_err(damaged)
}

/// Whether the bytes are a whole document, of any kind.
pub(crate) fn check(key: &str, bytes: &[u8]) -> Result<(), Error> {
    decode::<IgnoredAny>(key, bytes).map(drop)
}

impl Store {
    pub(crate) fn document<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let bytes = self.backend.get(key)?;
        bytes.map(|bytes| decode(key, &bytes)).transpose()
    }

    /// Tells whether the document is new. One that exists stays as it is.
    pub(crate) fn create_document<T: Serialize>(&self, key: &str, new: &T) -> Result<bool, Error> {
        self.backend.put_new(key, &encode(new))
    }

    /// Tells whether there was such a document.
    pub(crate) fn delete_document(&self, key: &str) -> Result<bool, Error> {
        self.backend.delete(key)
    }

    /// The names of the objects in the folder `prefix`, sorted, but for those that are no `T`.
    pub(crate) fn list<T: FromStr>(&self, prefix: &str) -> Result<Vec<T>, Error> {
        let entries = self.backend.entries(prefix)?;
        Ok(entries.iter().flat_map(|it| it.name().parse()).collect())
    }

    /// Reads a document that holds only passing news. One that is damaged is deleted.
    pub(crate) fn passing_document<T: DeserializeOwned>(
        &self,
        key: &str,
    ) -> Result<Option<T>, Error> {
        match self.document(key) {
            Err(Error::DamagedRecord { .. }) => self.delete_document(key).map(|_| None),
            other => other,
        }
    }

    /// Writes such a document, made from the one before if there is any.
    pub(crate) fn renew_document<T: Serialize + DeserializeOwned + Clone>(
        &self,
        key: &str,
        renew: impl Fn(Option<T>) -> T,
    ) -> Result<(), Error> {
        loop {
            let updated = self.update_document(key, |old: &mut T| {
                *old = renew(Some(old.clone()));
                Ok(())
            });
            match updated {
                Ok(Some(_)) => return Ok(()),
                Ok(None) if self.create_document(key, &renew(None))? => return Ok(()),
                Ok(None) => {}
                Err(Error::DamagedRecord { .. }) => drop(self.delete_document(key)?),
                Err(error) => return Err(error),
            }
        }
    }

    /// Applies `change` to the stored document, again if another writer came between, and returns
    /// the result. Writes nothing if `change` fails or changes nothing.
    pub(crate) fn update_document<T, E>(
        &self,
        key: &str,
        mut change: impl FnMut(&mut T) -> Result<(), E>,
    ) -> Result<Option<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        while let Some(before) = self.backend.read(key)? {
            let mut document = decode(key, &before.bytes)?;
            change(&mut document)?;
            let after = encode(&document);
            if after == before.bytes
                || self
                    .backend
                    .write(key, &after, Expect::Unchanged(&before))?
            {
                return Ok(Some(document));
            }
        }
        Ok(None)
    }
}

/// For `#[serde(with)]`: bytes as base64.
pub(crate) mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(from)?;
        BASE64_STANDARD.decode(text).map_err(Error::custom)
    }
}

/// For `#[serde(with)]`: a value as its text.
pub(crate) mod as_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<T: Display, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(value)
    }

    pub fn deserialize<'de, T, D>(from: D) -> Result<T, D::Error>
    where
        T: FromStr<Err: Display>,
        D: Deserializer<'de>,
    {
        String::deserialize(from)?.parse().map_err(Error::custom)
    }
}

/// The same, for a value that may be null.
pub(crate) mod as_optional_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    pub fn serialize<T: Display, S: Serializer>(it: &Option<T>, to: S) -> Result<S::Ok, S::Error> {
        it.as_ref().map(T::to_string).serialize(to)
    }

    pub fn deserialize<'de, T, D>(from: D) -> Result<Option<T>, D::Error>
    where
        T: FromStr<Err: Display>,
        D: Deserializer<'de>,
    {
        let text = Option::<String>::deserialize(from)?;
        text.map(|it| it.parse().map_err(Error::custom)).transpose()
    }
}

/// JSON does not tell 3 from 3.0, and some clients write all numbers as the latter.
pub(crate) fn whole_number(value: &serde_json::Value) -> Option<u64> {
    let of_float = || value.as_f64()?.to_string().parse().ok();
    value.as_u64().or_else(of_float)
}
