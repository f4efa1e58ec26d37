//! How an operator names PCI devices.

use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::identity::parse_hex;

/// The most that one list has.
pub const MAX_SELECTORS: usize = 16;

const DISPLAY_CLASS: u8 = 0x03;
const USB_CLASS: [u8; 2] = [0x0C, 0x03];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selector {
    /// `usb`: every USB controller.
    Usb,
    /// `vga`: every display controller.
    Vga,
    /// `1a03:2000`.
    Id { vendor: u16, device: u16 },
    /// `00:1f.2`: bus, device and function, in 8, 5 and 3 bits.
    Address(u16),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a device is `usb`, `vga`, an id such as 1a03:2000, or an address such as 00:1f.2")]
pub struct UnknownSelector;

impl Selector {
    /// `id` is the vendor and the device, and `class` the class and the subclass.
    pub fn matches(self, address: u16, id: [u16; 2], class: [u8; 2]) -> bool {
        match self {
            Self::Usb => class == USB_CLASS,
            Self::Vga => class[0] == DISPLAY_CLASS,
            Self::Id { vendor, device } => id == [vendor, device],
            Self::Address(wanted) => address == wanted,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut classes = [("usb", Self::Usb), ("vga", Self::Vga)].into_iter();
        if let Some((_, class)) = classes.find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            return Some(class);
        }
        let Some((slot, function)) = text.split_once('.') else {
            let (vendor, device) = text.split_once(':')?;
            let [vendor, device] = [vendor, device].map(|it| parse_hex(it).map(u16::from_be_bytes));
            let (vendor, device) = (vendor.ok()?, device.ok()?);
            return Some(Self::Id { vendor, device });
        };
        // Linux puts the segment in front.
        let (bus, device) = slot.strip_prefix("0000:").unwrap_or(slot).split_once(':')?;
        let ([bus], [device]) = (parse_hex(bus).ok()?, parse_hex(device).ok()?);
        let (0..32, &[function @ b'0'..=b'7']) = (device, function.as_bytes()) else {
            return None;
        };
        let address = [bus, device << 3 | (function - b'0')];
        Some(Self::Address(u16::from_be_bytes(address)))
    }
}

impl FromStr for Selector {
    type Err = UnknownSelector;

    fn from_str(text: &str) -> Result<Self, UnknownSelector> {
        Self::parse(text).ok_or(UnknownSelector)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Usb => f.write_str("usb"),
            Self::Vga => f.write_str("vga"),
            Self::Id { vendor, device } => write!(f, "{vendor:04x}:{device:04x}"),
            Self::Address(at) => write!(f, "{:02x}:{:02x}.{}", at >> 8, at >> 3 & 0x1F, at & 7),
        }
    }
}
