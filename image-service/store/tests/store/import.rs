use std::fs;
use std::io::{self, Cursor, Read};

use lostwax_store::{Checksum, ImportError, MAX_IMAGE_BYTES, Source, Url};

use crate::disks::{MIB, bootable, converted, noise, partitioned, run};
use crate::fixture::{Fixture, assert_mentions, name, stream};

const QCOW2: [&str; 2] = ["-O", "qcow2"];

/// An image with no content, from `qemu-img create`.
fn created(arguments: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("image");
    let data = folder.path().join("data");
    let arguments = arguments.iter();
    let arguments = arguments.map(|it| it.replace("DATA", data.to_str().unwrap()));
    let arguments: Vec<_> = arguments.collect();
    let mut all = vec!["create", "-f", "qcow2"];
    all.extend(arguments.iter().map(String::as_str));
    run("qemu-img", &all, &path);
    fs::read(path).unwrap()
}

#[test]
fn raw_images_of_any_length_come_back_as_they_went_in() {
    let fixture = Fixture::new();
    for length in [512, 65_535, 65_536, 65_537, 2 << 20, (2 << 20) + 700] {
        let (label, raw) = (format!("raw-{length}"), noise("raw", length));
        assert!(fixture.import(&label, &raw).unwrap().is_new);
        assert!(fixture.content(&label).unwrap() == raw, "{length}");
    }
}

#[test]
fn holes_and_repeats_take_no_space_and_text_is_compressed() {
    let fixture = Fixture::new();
    let mut raw = vec![0; 8 << 16];
    raw[1 << 16..3 << 16].fill(b'x');
    raw[5 << 16..6 << 16].copy_from_slice(&noise("one", 1 << 16));
    assert_eq!(fixture.import("a", &raw).unwrap().image.data_bytes, 3 << 16);
    fixture.import("b", &raw[..7 << 16]).unwrap();

    let files = fixture.files("chunks").into_iter();
    let mut sizes: Vec<_> = files.map(|it| it.metadata().unwrap().len()).collect();
    sizes.sort();
    assert!(matches!(sizes[..], [..1000, 65_537]), "{sizes:?}");
}

#[test]
fn every_kind_of_qcow2_gives_the_content_of_its_raw_disk() {
    let (fixture, raw) = (Fixture::new(), bootable());
    fixture.import("disk", &raw).unwrap();
    for options in [
        &[][..],
        &["-c"],
        &["-o", "compat=0.10"],
        &["-o", "preallocation=metadata"],
        &["-o", "cluster_size=512"],
        &["-c", "-o", "cluster_size=2M"],
    ] {
        let qcow2 = converted(&raw, &[&QCOW2, options].concat());
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &qcow2).unwrap();
        for source in [stream(&qcow2), Source::file(file.path()).unwrap()] {
            // Other content would be refused this name.
            let again = fixture
                .store
                .import(&name("disk"), source, None, &mut |_| {});
            assert!(
                again.as_ref().is_ok_and(|it| !it.is_new),
                "{options:?}: {again:?}"
            );
        }
    }
}

#[test]
fn an_empty_qcow2_is_all_holes() {
    let fixture = Fixture::new();
    let imported = fixture.import("empty", &created(&["-o", "size=40G"]));
    let image = imported.unwrap().image;
    assert_eq!((image.size, image.data_bytes), (40 << 30, 0));
}

#[test]
fn checksums_are_of_the_file_and_a_wrong_one_leaves_nothing() {
    let fixture = Fixture::new();
    for bytes in [converted(&bootable(), &QCOW2), noise("raw", 100_000)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &bytes).unwrap();
        let label = name(&bytes.len().to_string());
        let import = |digest: &str| {
            let checksum: Checksum = digest.parse().unwrap();
            let (source, store) = (stream(&bytes), &fixture.store);
            store.import(&label, source, Some(&checksum), &mut |_| {})
        };
        for tool in ["md5sum", "sha256sum", "sha512sum"] {
            let line = run(tool, &[], file.path());
            let right = line.split(' ').next().unwrap();
            let wrong = "0".repeat(right.len());
            let before = fixture.files("");
            assert_mentions(import(&wrong).unwrap_err(), &["checksum", &wrong, right]);
            assert_eq!(fixture.files(""), before);
            let known = import(right).unwrap().image.checksums;
            assert!(known.contains(&right.parse().unwrap()));
        }
    }
}

#[test]
fn a_file_that_is_cut_off_anywhere_is_refused() {
    let (fixture, raw) = (Fixture::new(), bootable());
    let mbr = partitioned(&["-n", "1:1M:+4M", "--gpttombr", "1"]);
    fixture.refuses(&mbr[..3 << 20], &["cut off", "5242880"]);
    for whole in [
        converted(&raw, &QCOW2),
        converted(&raw, &["-c", "-O", "qcow2"]),
        raw,
    ] {
        let lengths = (1024..whole.len()).step_by(whole.len() / 13);
        for length in lengths.chain([whole.len() - 1]) {
            fixture.refuses(&whole[..length], &["cut off"]);
        }
    }
    fixture.refuses(b"QFI\xFB\0\0\0\x03", &["cut off"]);
}

#[test]
fn a_stream_shorter_than_it_was_announced_is_refused() {
    let source = Source::stream(Cursor::new(noise("", 5000)), "it".into(), Some(5001));
    let store = Fixture::new();
    let refusal = store.store.import(&name("a"), source, None, &mut |_| {});
    assert_mentions(refusal.unwrap_err(), &["cut off", "5000"]);
}

#[test]
fn qcow2_that_is_not_plain_and_whole_is_refused_by_name() {
    let fixture = Fixture::new();
    for (options, cause) in [
        ("-u -b DATA -F raw -o size=1M", "backing file"),
        ("-o size=1M,data_file=DATA", "data file"),
        ("-o size=1M,compression_type=zstd", "zstd"),
        ("-o size=1M,extended_l2=on", "subclusters"),
        ("-o size=1025G", "the limit is 1.0 TiB"),
        (
            "--object secret,id=s,data=x -o size=1M,encrypt.format=aes,encrypt.key-secret=s",
            "encrypted",
        ),
    ] {
        let options: Vec<_> = options.split(' ').collect();
        fixture.refuses(&created(&options), &[cause]);
    }
}

#[test]
fn a_damaged_compressed_cluster_is_refused() {
    let mut qcow2 = converted(&[b'x'; 1 << 16], &["-c", "-O", "qcow2"]);
    let last_sector = qcow2.len() - 512;
    qcow2[last_sector..].fill(0xFF);
    Fixture::new().refuses(&qcow2, &["qcow2 image is damaged"]);
}

#[test]
fn other_disk_formats_are_never_taken_for_raw() {
    let (fixture, raw) = (Fixture::new(), bootable());
    for (options, format) in [
        ("vmdk", "VMDK"),
        ("vmdk -o subformat=streamOptimized", "VMDK"),
        ("vmdk -o subformat=monolithicFlat", "VMDK"),
        ("vpc", "VHD image"),
        ("vpc -o subformat=fixed,force_size=on", "VHD image"),
        ("vhdx", "VHDX"),
        ("vdi", "VDI"),
        ("qed", "QED"),
    ] {
        let options: Vec<_> = ["-O"].into_iter().chain(options.split(' ')).collect();
        fixture.refuses(&converted(&raw, &options), &[format, "not supported yet"]);
    }
}

#[test]
fn packed_files_and_web_pages_are_refused_by_name() {
    let fixture = Fixture::new();
    for (magic, format) in [
        (&b"\x1F\x8B\x08\0"[..], "gzip"),
        (b"\xFD7zXZ\0", "xz"),
        (b"\x28\xB5\x2F\xFD", "zstd"),
        (b"BZh91AY&SY", "bzip2"),
        (b"PK\x03\x04", "zip"),
    ] {
        let packed = [magic, &noise(format, 5000)].concat();
        fixture.refuses(&packed, &[format, "unpack"]);
    }
    let page = format!("\u{FEFF}\r\n<!DOCTYPE html>{}", "<p>Log in".repeat(1000));
    let utf16: Vec<_> = page.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fixture.refuses(page.as_bytes(), &["HTML"]);
    fixture.refuses(&utf16, &["HTML"]);
    fixture.refuses(br#"{"error": "gone"}"#, &["JSON"]);
    fixture.refuses(b"404 page not found\n", &["not a disk image"]);
    fixture.refuses(b"", &["empty"]);
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    struct Untouchable;
    impl Read for Untouchable {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("it was read")
        }
    }
    let fixture = Fixture::new();
    let source = Source::stream(Untouchable, "it".into(), Some(MAX_IMAGE_BYTES + 1));
    let refusal = fixture.store.import(&name("a"), source, None, &mut |_| {});
    assert!(matches!(refusal, Err(ImportError::TooLarge(_))));
}

#[test]
fn a_name_keeps_its_content() {
    let (fixture, first) = (Fixture::new(), noise("first", MIB as usize));
    fixture.import("refused", &first).unwrap();
    fixture.refuses(&noise("second", MIB as usize), &["refused is taken"]);
    assert!(fixture.content("refused").unwrap() == first);
}

#[test]
fn names_cannot_leave_the_store() {
    for bad in ["", "..", "../a", "a/b", "-a", "a b", "é", &"a".repeat(129)] {
        assert!(bad.parse::<lostwax_store::ImageName>().is_err(), "{bad}");
    }
}

#[test]
fn urls_are_http_and_are_shown_without_secrets() {
    let url: Url = "HTTPS://me:secret@host:8/a.img?sig=secret".parse().unwrap();
    assert_eq!(url.to_string(), "https://host:8/a.img");
    for other in ["file:///disk.img", "/disk.img", "disk.img", "ftp://host/a"] {
        assert!(other.parse::<Url>().is_err(), "{other}");
    }
}
