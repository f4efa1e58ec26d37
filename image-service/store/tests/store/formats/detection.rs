//! What a file is taken for.

use lostwax_store::DiskFormat;

use super::*;
use crate::disks::bootable;
use crate::fixture::assert_mentions;

#[test]
fn a_declared_format_must_be_the_real_one() {
    let (fixture, disk) = (Fixture::new(), noise("disk", 1 << 16));
    let before = fixture.files("");
    for (actual, options) in FORMATS.into_iter().chain([("raw", "raw")]) {
        let image = convert(options, &disk);
        let packed = pack("zstd -1", &image);
        let others = ["raw", "qcow2", "vmdk", "vhd", "vhdx"].into_iter();
        for declared in others.filter(|declared| *declared != actual) {
            let file = if declared == "raw" { &packed } else { &image };
            let refusal = fixture.declare(stream(file), Some(declared)).unwrap_err();
            assert_mentions(refusal, &[&format!("declared as {declared},")]);
        }
    }
    assert_eq!(fixture.files(""), before);
}

#[test]
fn a_qcow2_that_also_has_a_partition_table_is_not_raw() {
    let both = patched(&convert("qcow2", &disk()), 446, &bootable()[446..1024]);
    let refusal = Fixture::new().declare(stream(&both), Some("raw"));
    assert_mentions(refusal.unwrap_err(), &["declared as raw", "is qcow2"]);
}

#[test]
fn a_partitioned_disk_is_raw_whatever_its_boot_code_resembles() {
    let fixture = Fixture::new();
    for (index, magic) in [
        &b"\x1F\x8B\x08\0"[..],
        b"\x28\xB5\x2F\xFD",
        b"BZh91AY&SY",
        b"PK\x03\x04",
        b"QFI\xFB",
        b"KDMV",
        b"conectix",
        b"vhdxfile",
    ]
    .into_iter()
    .enumerate()
    {
        let (label, disk) = (index.to_string(), patched(&bootable(), 0, magic));
        fixture.import(&label, &disk).unwrap();
        assert!(fixture.content(&label).unwrap() == disk, "{magic:?}");
    }
}

#[test]
fn a_mere_signature_is_a_damaged_image_unless_declared_raw() {
    for magic in [&b"QFI\xFB"[..], b"KDMV", b"conectix", b"vhdxfile"] {
        let (fixture, disk) = (Fixture::new(), patched(&disk(), 0, magic));
        fixture.refuses(&disk, &["damaged"]);
        fixture.declare(stream(&disk), Some("raw")).unwrap();
        assert!(fixture.content("disk").unwrap() == disk, "{magic:?}");
    }
}

#[test]
fn a_disk_that_ends_with_a_vhd_file_keeps_it() {
    let vhd = convert("vpc -o force_size=on,subformat=fixed", &noise("file", 4096));
    let disk = [disk(), vhd].concat();
    assert_eq!(assert_holds(&disk, &disk, "with a VHD in it"), "raw");
}

#[test]
fn a_footer_counts_only_at_the_end_of_the_file() {
    let vhd = convert(
        "vpc -o force_size=on,subformat=fixed",
        &noise("file", (2 << 20) - 512),
    );
    let disk = [vhd, noise("more", 4096)].concat();
    assert_eq!(assert_holds(&disk, &disk, "with a VHD first"), "raw");
}

#[test]
fn other_formats_and_archives_are_never_taken_for_raw() {
    let (fixture, disk) = (Fixture::new(), noise("disk", 1 << 16));
    for (options, format) in [
        ("vdi", "VDI"),
        ("qed", "QED"),
        ("qcow", "qcow version 1"),
        ("parallels", "Parallels"),
    ] {
        fixture.refuses(&convert(options, &disk), &[format, "qemu-img convert"]);
    }
    fixture.refuses(&made("tar cf out in", &bootable()), &["OVA", "unpack"]);
    fixture.refuses(&patched(&disk, 0, b"PK\x03\x04"), &["zip", "unpack"]);
    fixture.refuses(&pack("xz --format=lzma", &disk), &["lzma", "unpack"]);
    fixture.refuses(&patched(&disk, 0, b"\x02\x21\x4C\x18"), &["lz4", "unpack"]);
    fixture.refuses(&patched(&disk, 0, b"\x1F\x9D\x90"), &[".Z", "unpack"]);
}

#[test]
fn formats_parse_as_glance_and_qemu_name_them() {
    use DiskFormat::*;
    for (text, format) in [
        (" QCOW2\r\n", Qcow2),
        ("vpc", Vhd),
        ("gpt", Raw),
        ("iso", Raw),
    ] {
        assert_eq!(text.parse(), Ok(format));
    }
    assert_mentions("vdi".parse::<DiskFormat>().unwrap_err(), &["vhdx"]);
}
