//! Images that are not whole, not alone, not readable or too large.

use super::*;
use crate::disks::bootable;

#[test]
fn every_format_is_refused_wherever_it_is_cut_off() {
    let fixture = Fixture::new();
    let more = ["qcow2 -o extended_l2=on", "qcow2 -o cluster_size=512"];
    // Whole clusters, so that every byte of each file is needed.
    let disk = &[&disk()[..3 << 20], &noise("last", 1 << 20)].concat();
    let formats = FORMATS.into_iter().map(|(_, options)| options).chain(more);
    let formats = formats.filter(|options| !options.contains("fixed"));
    let mut images: Vec<_> = formats.map(|options| convert(options, disk)).collect();
    images.push(with_vmdk_footer(&images[4]));
    for whole in images {
        for length in cuts(whole.len()) {
            fixture.refuses(&whole[..length], &["cut off"]);
        }
    }
}

#[test]
fn a_fixed_vhd_that_is_cut_off_is_known_by_its_footer_or_its_partitions() {
    let fixture = Fixture::new();
    let whole = convert("vpc -o force_size=on,subformat=fixed", &bootable());
    fixture.refuses(&whole[..whole.len() - 1], &["cut off", "footer"]);
    fixture.refuses(&whole[..whole.len() - 1024], &["cut off", "partition"]);
    let gap = [&whole[..4096], &whole[8192..]].concat();
    fixture.refuses(&gap, &["cut off", "footer"]);
}

#[test]
fn images_that_need_other_files_are_refused() {
    let fixture = Fixture::new();
    for (options, cause) in [
        ("qcow2 -u -b in -F raw -o size=1M", "backing file"),
        ("qcow2 -o size=1M,data_file=data", "data file"),
        ("vmdk -o size=1M,subformat=monolithicFlat", "extent"),
        ("vmdk -o size=1M,subformat=twoGbMaxExtentSparse", "extent"),
    ] {
        fixture.refuses(&create(options), &[cause]);
    }
    let child = "qemu-img create -f vmdk base 1M; qemu-img create -f vmdk -b base -F vmdk out";
    fixture.refuses(&made(child, &[]), &["VMDK", "parent"]);
    let part = "qemu-img create -f vmdk -o subformat=twoGbMaxExtentSparse a.vmdk 1M; mv a-s* out";
    fixture.refuses(&made(part, &[]), &["one extent file"]);

    let vmdk = create("vmdk -o size=1M");
    fixture.refuses(&patched(&vmdk, 12, &[0; 8]), &["extent files"]);
    let comment = find(&vmdk, b"# The Disk Data Base");
    let second_extent = patched(&vmdk, comment, b"RW 8 FLAT \"other\" 0\n");
    fixture.refuses(&second_extent, &["other extent files"]);

    let differencing = vhd_patched(&create("vpc -o size=1M"), 0, 63, &[4]);
    fixture.refuses(&differencing, &["VHD", "parent"]);
    let vhdx = create("vhdx -o size=1M");
    let parameters = find(&vhdx, b"metadata") + (64 << 10);
    fixture.refuses(&patched(&vhdx, parameters + 4, &[2]), &["VHDX", "parent"]);
}

#[test]
fn encrypted_images_are_refused() {
    let fixture = Fixture::new();
    let secret = "--object secret,id=s,data=x -o size=1M";
    let qcow2 = create(&format!(
        "qcow2 {secret},encrypt.format=aes,encrypt.key-secret=s"
    ));
    fixture.refuses(&qcow2, &["encrypted"]);
    fixture.refuses(&patched(&disk(), 0, b"LUKS\xBA\xBE\0\x01"), &["encrypted"]);
    let vmdk = create("vmdk -o size=1M");
    let key = patched(&vmdk, find(&vmdk, b"# The Disk"), b"encryption.keySafe=x");
    fixture.refuses(&key, &["encrypted"]);
}

#[test]
fn damage_is_named() {
    let fixture = Fixture::new();
    for options in ["qcow2 -c", "qcow2 -c -o compression_type=zstd"] {
        let qcow2 = convert(options, &[b'x'; 1 << 16]);
        let spoiled = patched(&qcow2, qcow2.len() - 512, &[0xFF; 512]);
        fixture.refuses(&spoiled, &["qcow2 image is damaged"]);
        fixture.refuses(&patched(&qcow2, 23, &[40]), &["cluster size"]);
        fixture.refuses(&patched(&qcow2, 79, &[2]), &["corrupt"]);
    }
    let vmdk = convert("vmdk -o subformat=streamOptimized", &[b'x'; 1 << 16]);
    let spoiled = patched(&vmdk, find(&vmdk, b"\x78\x9C") + 20, b"spoiled");
    fixture.refuses(&spoiled, &["VMDK image is damaged"]);

    let vhd = create("vpc -o size=1M");
    fixture.refuses(&patched(&vhd, 30, b"?"), &["VHD image is damaged"]);
    fixture.refuses(&patched(&vhd, 0, &[0; 512]), &["header is missing"]);
    // Only qemu looks at this checksum, so these are its words.
    let vhdx = patched(&create("vhdx -o size=1M"), (192 << 10) + 4, b"????");
    fixture.refuses(&vhdx, &["VHDX image is damaged", "Invalid argument"]);
}

#[test]
fn a_disk_past_the_limit_is_refused_in_every_format() {
    let fixture = Fixture::new();
    let limit = ["too large", "the limit is 1.0 TiB"];
    for format in ["qcow2", "vpc", "vhdx"] {
        fixture.refuses(&create(&format!("{format} -o size=1025G")), &limit);
    }
    let sectors = (1u64 << 31) + 1;
    let vmdk = patched(&create("vmdk -o size=1M"), 12, &sectors.to_le_bytes());
    fixture.refuses(&vmdk, &limit);
    let table =
        "truncate -s 2T big; echo 'label: gpt' | PATH=$PATH:/sbin sfdisk -q --no-tell-kernel big";
    fixture.refuses(&made(&format!("{table}; head -c 4M big >out"), &[]), &limit);
}

/// A qcow2 of 1 TiB whose every cluster is the one that was written.
fn repeating(cluster: usize, kind: &str, write: &str) -> Vec<u8> {
    let script = format!(
        "qemu-img create -f qcow2 -o cluster_size={cluster},compression_type={kind} out 1T; qemu-io -c '{write}' out"
    );
    let mut qcow2 = made(&script, &[]);
    let word = |bytes: &[u8], at: usize| u64::from_be_bytes(bytes[at..][..8].try_into().unwrap());
    let (l1, l1_entries) = (word(&qcow2, 40) as usize, word(&qcow2, 32) as u32);
    let l2 = word(&qcow2, l1) as u32 as usize;
    for (table, entries) in [(l1, l1_entries as usize), (l2, cluster / 8)] {
        qcow2 = patched(&qcow2, table, &qcow2[table..][..8].repeat(entries));
    }
    qcow2
}

#[test]
fn a_small_file_cannot_stand_for_a_huge_disk_of_data() {
    let fixture = Fixture::new();
    for (cluster, kind, write, cause) in [
        (64 << 10, "zlib", "write 0 64k", "the same bytes many times"),
        (
            64 << 10,
            "zlib",
            "write -c 0 64k",
            "the same bytes many times",
        ),
        (2 << 20, "zstd", "write -c 0 2M", "decompression bomb"),
    ] {
        fixture.refuses(&repeating(cluster, kind, write), &[cause]);
    }
}
