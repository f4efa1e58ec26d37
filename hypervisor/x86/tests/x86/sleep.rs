use lostwax_x86::sleep::{Sleep, off_type};

#[test]
fn every_sleep_becomes_a_power_off_at_any_width() {
    let (port, off) = (0x605, Some(7));
    let sleep = Sleep { port, off };
    assert_eq!(sleep.vet(0x604, 2, 0x2401), Some(0x3C01));
    assert_eq!(sleep.vet(0x605, 1, 0x24), Some(0x3C));
    assert_eq!(sleep.vet(0x602, 4, 0x2401_0020), Some(0x3C01_0020));
    // A type alone does nothing, and the other ports are not the register.
    for (port, width, value) in [(0x604, 2, 0x0401), (0x604, 1, 0x2424), (0x606, 4, 0x2424)] {
        assert_eq!(sleep.vet(port, width, value), Some(value));
    }
    assert_eq!(Sleep { port, off: None }.vet(0x604, 2, 0x2401), None);
}

#[test]
fn the_type_that_is_off_comes_from_a_plain_package() {
    let both = b"\x08_S3_\x12\x06\x04\x01\x01\0\0\x08_S5_\x12\x06\x04\0\0\0\0";
    assert_eq!(off_type(both), Some(0));
    assert_eq!(off_type(b"\x08\\_S5_\x12\x07\x04\x0A\x07\0\0\0"), Some(7));
    assert_eq!(off_type(b"\x14\x0B_S5_\0\xA4SS5V\0"), None);
}
