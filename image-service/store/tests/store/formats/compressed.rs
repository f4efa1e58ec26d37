//! Files inside gzip, xz, zstd and bzip2.

use lostwax_store::Checksum;

use super::*;
use crate::fixture::assert_mentions;

const COMPRESSORS: [&str; 4] = ["gzip -1", "xz -0", "zstd -1", "bzip2 -1"];

#[test]
fn every_format_is_read_inside_every_compression() {
    let (fixture, disk) = (
        Fixture::new(),
        &disk()[MIB as usize * 3 / 2..][..MIB as usize],
    );
    fixture.import("disk", disk).unwrap();
    for (format, options) in FORMATS.into_iter().chain([("raw", "raw")]) {
        let image = convert(options, disk);
        for compressor in COMPRESSORS {
            // Other content would be refused this name.
            let again = fixture.declare(stream(&pack(compressor, &image)), Some(format));
            assert!(again.is_ok(), "{options} in {compressor}: {again:?}");
        }
    }
}

#[test]
fn parallel_and_unusual_compressors_are_understood() {
    // Enough noise that the compressed file has several blocks too.
    let disk = [disk(), noise("more", 2_200_000)].concat();
    for compressor in [
        "pigz -1 --independent",
        "pbzip2 -1 -b1 -c",
        "pixz -0 -t",
        "xz -0 -T2 --block-size=1M --check=sha256",
        "xz --lzma2=preset=0,dict=64M",
        "pzstd -1 -p2",
        "zstd -1 --long",
    ] {
        assert_holds(&pack(compressor, &disk), &disk, compressor);
    }
}

#[test]
fn members_are_joined_and_padding_is_skipped() {
    let disk = &disk()[..2 << 20];
    for compressor in COMPRESSORS {
        let parts = [&[], &disk[..1000], &disk[1000..]].map(|part| pack(compressor, part));
        assert_holds(&[parts.concat(), vec![0; 1024]].concat(), disk, compressor);
        let garbage = [parts.concat(), noise("garbage", 100)].concat();
        Fixture::new().refuses(&garbage, &["damaged"]);
    }
    let (frame, skippable) = (pack("zstd", disk), b"\x5E\x2A\x4D\x18\x03\0\0\0abc");
    assert_holds(
        &[skippable, &frame[..], skippable].concat(),
        disk,
        "skippable",
    );
}

#[test]
fn every_compression_is_refused_when_cut_off_or_damaged() {
    let (fixture, disk) = (Fixture::new(), &disk()[..300_000]);
    for compressor in COMPRESSORS {
        let one = pack(compressor, disk);
        let two = one.repeat(2);
        for length in cuts(one.len()).chain([one.len() + 1, two.len() - 1]) {
            fixture.refuses(&two[..length], &["cut off"]);
        }
        let program = compressor.split(' ').next().unwrap();
        fixture.refuses(&patched(&one, 30_000, b"spoiled"), &[program, "damaged"]);

        let qcow2 = convert("qcow2", disk);
        let cut_before = pack(compressor, &qcow2[..qcow2.len() - 1000]);
        fixture.refuses(&cut_before, &["cut off", "qcow2"]);
    }
}

#[test]
fn the_checksum_is_of_the_download_and_that_of_the_content_is_recognized() {
    let fixture = Fixture::new();
    for content in [disk(), convert("qcow2", &disk())] {
        let file = pack("gzip -1", &content);
        let digest = |bytes| String::from_utf8(pack("sha512sum", bytes)).unwrap()[..128].to_owned();
        let import = |digest: &str| {
            let (store, checksum) = (&fixture.store, digest.parse().unwrap());
            store.import(&name("a"), stream(&file), Some(&checksum), &mut |_| {})
        };
        let (right, inner, before) = (digest(&file), digest(&content), fixture.files(""));
        let words = ["checksum is wrong", "unpacked content", "gzip", &right];
        assert_mentions(import(&inner).unwrap_err(), &words);
        let other = import(&"0".repeat(128)).unwrap_err();
        assert!(matches!(other, ImportError::WrongChecksum { .. }));
        assert_eq!(fixture.files(""), before);

        let known = import(&right).unwrap().image.checksums;
        let has = |digest: &str| known.contains(&digest.parse::<Checksum>().unwrap());
        assert!(has(&right) && !has(&inner));
    }
}

#[test]
fn what_is_no_disk_is_refused_inside_a_compression_too() {
    let fixture = Fixture::new();
    for compressor in COMPRESSORS {
        let page = pack(compressor, b"<html><body>502 Bad Gateway</body></html>");
        fixture.refuses(&page, &["inside its", "HTML"]);
        fixture.refuses(&pack(compressor, b""), &["inside its", "empty"]);
        fixture.refuses(&pack("gzip", &page), &["only one layer"]);
    }
    let archive = made("tar czf out in", &noise("disk", 5000));
    fixture.refuses(&archive, &["tar or OVA", "unpack"]);
}

#[test]
fn a_window_past_the_limit_is_refused() {
    let (fixture, disk) = (Fixture::new(), noise("disk", 5000));
    let limit = ["too much memory", "128 MiB"];
    fixture.refuses(&made("cat in | zstd --long=28 >out", &disk), &limit);
    fixture.refuses(&pack("xz --lzma2=preset=0,dict=192M", &disk), &limit);
}

#[test]
fn a_zstd_frame_that_announces_too_much_is_refused_at_once() {
    let frame = [b"\x28\xB5\x2F\xFD\xC0\x00", &(2u64 << 40).to_le_bytes()[..]].concat();
    Fixture::new().refuses(&frame, &["too large", "2.0 TiB"]);
}
