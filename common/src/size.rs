//! Sizes, as people write and read them.

use std::fmt;
use std::str::FromStr;

pub const MIB: u64 = 1 << 20;

/// A number of bytes, shown both rounded and exactly: two sizes in one message never look equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => {
                let amount = self.0 as f64 / (1u64 << shift) as f64;
                write!(f, "{amount:.1} {unit} ({} bytes)", self.0)
            }
            None => write!(f, "{} bytes", self.0),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a size is a number of bytes, or a number with K, M, G or T, such as 512MiB or 1.5G")]
pub struct SizeError;

/// Units are powers of 1024 however they are spelled, as in `qemu-img`.
impl FromStr for Size {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        let text = text.trim().to_ascii_lowercase();
        let number = text.trim_end_matches(char::is_alphabetic);
        let shift = match &text[number.len()..] {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            "t" | "tb" | "tib" => 40,
            _ => return Err(SizeError),
        };
        let number = number.trim_end();
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u64 = [whole, fraction].concat().parse().map_err(|_| SizeError)?;
        let divisor = 10u128.checked_pow(fraction.len() as u32).ok_or(SizeError)?;
        let bytes = (u128::from(digits) << shift) / divisor;
        bytes.try_into().map(Self).map_err(|_| SizeError)
    }
}
