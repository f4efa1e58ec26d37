//! The iPXE script, which passes the settings on the hypervisor's command line.

use std::str::FromStr;

use lostwax_wire::BootConfig;

/// A URL that iPXE takes as one word, and expands nothing in.
#[derive(Clone)]
pub struct PlainUrl(String);

impl FromStr for PlainUrl {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let is_plain = |c: char| c.is_ascii_graphic() && !"$\\\"'".contains(c);
        if !url.starts_with(|c: char| c.is_ascii_alphanumeric() || "/.".contains(c)) {
            Err("give a URL, or a path relative to the script's own URL")
        } else if !url.chars().all(is_plain) {
            Err("percent-encode its spaces, quotes, `$`, `\\` and all that is not ASCII")
        } else {
            Ok(Self(url.into()))
        }
    }
}

/// If the hypervisor cannot be loaded, the firmware tries its next device.
pub fn script(PlainUrl(hypervisor): &PlainUrl, config: &BootConfig) -> String {
    let settings = config.to_command_line();
    format!("#!ipxe\nchain --name lostwax.efi {hypervisor} {settings} ||\nexit 1\n")
}
