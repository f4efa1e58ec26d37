use std::fs;
use std::io::{self, Cursor, Read};

use lostwax_store::{Checksum, ImportError, MAX_IMAGE_BYTES, Source, Url};

use crate::disks::{MIB, bootable, converted, noise, partitioned, run};
use crate::fixture::{Fixture, assert_mentions, name, stream};

const QCOW2: [&str; 2] = ["-O", "qcow2"];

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
fn a_raw_disk_shorter_than_its_partition_table_is_refused() {
    let (fixture, raw) = (Fixture::new(), bootable());
    let mbr = partitioned(&["-n", "1:1M:+4M", "--gpttombr", "1"]);
    fixture.refuses(&mbr[..3 << 20], &["cut off", "5242880"]);
    for length in (1024..raw.len()).step_by(raw.len() / 13) {
        fixture.refuses(&raw[..length], &["cut off"]);
    }
    fixture.refuses(&raw[..raw.len() - 1], &["cut off"]);
}

#[test]
fn a_right_checksum_shows_that_such_a_disk_is_meant() {
    let (fixture, raw) = (Fixture::new(), bootable());
    let (short, file) = (&raw[..3 << 20], tempfile::NamedTempFile::new().unwrap());
    let import_with_checksum_of = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        let checksum: Checksum = run("sha256sum", &[], file.path())[..64].parse().unwrap();
        let store = &fixture.store;
        store.import(&name("a"), stream(short), Some(&checksum), &mut |_| {})
    };
    assert_mentions(import_with_checksum_of(&raw).unwrap_err(), &["cut off"]);
    import_with_checksum_of(short).unwrap();
    assert!(fixture.content("a").unwrap() == short);
}

#[test]
fn a_stream_shorter_than_it_was_announced_is_refused() {
    let source = Source::stream(Cursor::new(noise("", 5000)), "it".into(), Some(5001));
    let store = Fixture::new();
    let refusal = store.store.import(&name("a"), source, None, &mut |_| {});
    assert_mentions(refusal.unwrap_err(), &["cut off", "5000"]);
}

#[test]
fn web_pages_are_refused_by_name() {
    let fixture = Fixture::new();
    let page = format!("\u{FEFF}\r\n<!DOCTYPE html>{}", "<p>Log in".repeat(1000));
    let utf16: Vec<_> = page.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fixture.refuses(page.as_bytes(), &["HTML"]);
    fixture.refuses(&utf16, &["HTML"]);
    fixture.refuses(br#"{"error": "gone"}"#, &["JSON"]);
    fixture.refuses(b"404 page not found\n", &["not a disk image"]);
    fixture.refuses(b"", &["empty"]);
}

#[test]
fn a_disk_filled_with_a_bracket_is_no_web_page() {
    let fixture = Fixture::new();
    for byte in *b"<{" {
        fixture.import(&byte.to_string(), &[byte; 8192]).unwrap();
    }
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
