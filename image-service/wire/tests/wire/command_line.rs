use lostwax_wire::{BootConfig, config_of_load_options};
use proptest::prelude::*;

fn options(line: &str) -> Vec<u8> {
    let units = line.encode_utf16().chain([0, 0xD800]);
    units.flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_setting_survives_the_command_line() {
    let text = format!(
        "version = 1\ndeployment = {}\nkey = {}\nservice = 192.0.2.1:7470, 192.0.2.2:7470\n\
         mac = 52:54:00:12:34:56\naddress = 198.51.100.9/24\ngateway = 198.51.100.1\n\
         vlan = 7\nmtu = 9000\n",
        "0f".repeat(16),
        "a5".repeat(32),
    );
    let line = BootConfig::parse(text.as_bytes())
        .unwrap()
        .to_command_line();
    for before in ["", "lostwax.efi ", " fs0:\\lostwax.efi \t "] {
        let file = config_of_load_options(&options(&format!("{before}{line}"))).unwrap();
        assert_eq!(BootConfig::parse(file.as_bytes()).unwrap().to_text(), text);
    }
}

#[test]
fn other_options_are_no_settings() {
    for line in ["", "lostwax.efi", "lostwax.efi quiet version=1", "é"] {
        assert!(config_of_load_options(&options(line)).is_none(), "{line}");
    }
}

proptest! {
    #[test]
    fn nor_is_the_firmwares_own_data(data in prop::collection::vec(any::<u8>(), 0..64)) {
        prop_assert!(config_of_load_options(&data).is_none());
    }
}
