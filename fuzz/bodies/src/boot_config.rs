//! `LOSTWAX.CFG`.

use arbitrary::{Result, Unstructured};
use lostwax_wire::{Addressing, BootConfig, Mode};

use crate::damage::damage;

const KEY: &str = "c0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ff";

pub fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let sample = format!(
        "version = 1\nmode = deploy\ndeployment = {}\nkey = {KEY}\nservice = 198.51.100.1:7470\n\
         mac = 52:54:00:aa:bb:cc\naddress = 192.0.2.10/24\ngateway = 192.0.2.1\nvlan = 100\n\
         mtu = 9000 # jumbo\n",
        "ab".repeat(16)
    );
    BootConfig::parse(sample.as_bytes()).expect("a sound sample");
    check(&damage(input, sample.into())?);
    check(input.bytes(input.len())?);
    Ok(())
}

fn check(file: &[u8]) {
    let (mode, config) = (Mode::of(file), BootConfig::parse(file));
    assert!(!format!("{mode:?} {:?}", config.as_ref().err()).contains(&KEY[..6]));
    let Ok(config) = config else { return };
    assert!((1280..=9000).contains(&config.mtu));
    assert!(config.vlan.is_none_or(|id| (1..4095).contains(&id)));
    if let Addressing::Static {
        address, prefix, ..
    } = config.addressing
    {
        assert!(prefix <= 32 && !address.is_multicast() && !address.is_broadcast());
    }
}
