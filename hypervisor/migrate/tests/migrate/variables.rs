//! Which UEFI variables are the instance's.

use lostwax_migrate::{MAX_VARIABLE_BYTES, Variable, Variables};

const KEPT: u32 = 0x7;
const APPEND: u32 = 0x40;

fn variable(name: &str, attributes: u32, data: &[u8]) -> Variable {
    Variable {
        vendor: [1; 16],
        name: name.encode_utf16().chain([0]).collect(),
        attributes,
        data: data.into(),
    }
}

#[test]
fn the_machines_own_stay_unless_the_os_writes_them() {
    let setup = variable("Setup", KEPT, b"serial number");
    let mut variables = Variables::new(vec![setup.fingerprint()]);
    variables.set(setup.clone(), false);
    variables.set(variable("MokList", 0x3, b"key"), false);
    assert_eq!(
        variables.list().unwrap(),
        [variable("MokList", 0x3, b"key")]
    );
    variables.set(setup.clone(), true);
    assert!(variables.list().unwrap().contains(&setup));
}

#[test]
fn boot_entries_and_signed_or_volatile_variables_never_move() {
    let mut boot = variable("Boot0001", KEPT, b"path");
    boot.vendor = *b"\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c";
    let mut variables = Variables::default();
    for other in [
        boot,
        variable("db", 0x27, b"key"),
        variable("LoaderInfo", 0x6, b"x"),
    ] {
        variables.set(other, true);
    }
    assert_eq!((variables.list(), variables.generation), (Some(&[][..]), 0));
}

#[test]
fn writes_appends_and_deletions_are_followed_and_counted() {
    let mut variables = Variables::default();
    variables.set(variable("A", KEPT, b"one"), true);
    variables.set(variable("A", KEPT | APPEND, b", two"), true);
    assert_eq!(
        variables.list().unwrap(),
        [variable("A", KEPT, b"one, two")]
    );
    let before = variables.generation;
    variables.set(variable("A", 0, b""), true);
    assert!(variables.list().unwrap().is_empty() && variables.generation > before);
    variables.set(variable("B", KEPT, &[0; MAX_VARIABLE_BYTES]), true);
    assert_eq!(variables.list(), None);
}
