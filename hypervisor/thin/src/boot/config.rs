//! Finding the settings: on the command line of a network boot, or else on the boot media.

use lostwax_wire::{BootConfig, MAX_CONFIG_BYTES, Mode, config_of_load_options};
use uefi::proto::loaded_image::LoadedImage;
use uefi::proto::media::file::{File, FileAttribute, FileMode};
use uefi::{CStr16, Status, boot, cstr16};
use zeroize::Zeroizing;

use super::error::{BootError, Doing};

const PATH: &CStr16 = cstr16!("\\EFI\\BOOT\\LOSTWAX.CFG");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Media,
    /// We must not return to iPXE: it still uses the NIC that we have taken from it.
    Network,
}

pub enum Task {
    Deploy(BootConfig, Origin),
    /// With the settings for sending the report, if it is to be sent.
    Check(Option<BootConfig>),
}

pub fn read() -> Result<Task, BootError> {
    let passed = boot::open_protocol_exclusive::<LoadedImage>(boot::image_handle())
        .doing("describe this image")?
        .load_options_as_bytes()
        .and_then(config_of_load_options);
    if let Some(text) = passed {
        return parse(text.as_bytes(), Origin::Network);
    }
    let action = "read \\EFI\\BOOT\\LOSTWAX.CFG from the boot media";
    let file = boot::get_image_file_system(boot::image_handle())
        .and_then(|mut media| media.open_volume())
        .and_then(|mut root| root.open(PATH, FileMode::Read, FileAttribute::empty()))
        .and_then(|file| file.into_regular_file().ok_or(Status::NOT_FOUND.into()));
    // One byte more, to tell a file that is too long.
    let mut text = Zeroizing::new([0; MAX_CONFIG_BYTES + 1]);
    let length = file.doing(action)?.read(&mut *text).doing(action)?;
    parse(&text[..length], Origin::Media)
}

fn parse(text: &[u8], origin: Origin) -> Result<Task, BootError> {
    Ok(match Mode::of(text)? {
        Mode::Check => Task::Check(BootConfig::parse_optional(text)?),
        Mode::Deploy => Task::Deploy(BootConfig::parse(text)?, origin),
    })
}
