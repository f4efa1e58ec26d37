use lostwax_x86::ipi::{ApicId, Ipi, Kind};

fn ipi(command: u32, destination: u32) -> Ipi {
    let destination = ApicId(destination);
    Ipi {
        command,
        destination,
    }
}

#[test]
fn the_start_up_sequence_is_recognized() {
    assert_eq!(ipi(0xC500, 1).kind(), Kind::Init);
    assert_eq!(ipi(0x4500, 1).kind(), Kind::Init);
    assert_eq!(ipi(0x8500, 1).kind(), Kind::Other, "a de-assert");
    assert_eq!(
        [0x8500, 0xC500, 0x8000].map(|it| ipi(it, 1).is_deassert()),
        [true, false, false]
    );
    assert_eq!(ipi(0x069A, 1).kind(), Kind::Startup { vector: 0x9A });
    assert_eq!(ipi(0x00FD, 1).kind(), Kind::Other);
    assert_eq!(Ipi::init(ApicId(3)), ipi(0x4500, 3));
    assert_eq!(Ipi::startup(ApicId(3), 0x9E), ipi(0x469E, 3));
    assert_eq!(ipi(0xC_469A, 1).with_vector(0x9E), ipi(0xC_469E, 1));
}

#[test]
fn destinations_and_shorthands_name_the_right_cpus() {
    let cpu = ApicId(2);
    assert_eq!(ipi(0x4500, 2).reaches(cpu), Some(true));
    assert_eq!(ipi(0x4500, 3).reaches(cpu), Some(false));
    assert_eq!(ipi(0x4D00, 2).reaches(cpu), None, "logical");
    assert_eq!(ipi(0x4_4500, 2).reaches(cpu), Some(false), "to self");
    assert_eq!(Ipi::to_others(0xEC).reaches(cpu), Some(true));
    assert_eq!(
        ipi(0x4500, ApicId::from_xapic(0xFF << 24).0).reaches(cpu),
        Some(true)
    );
}
