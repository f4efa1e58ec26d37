//! Sound images give the bytes of their disk.

use std::fs;

use super::*;

#[test]
fn every_format_is_read_from_a_stream_and_from_a_file() {
    let disk = disk();
    for (format, options) in FORMATS {
        let image = convert(options, &disk);
        assert_eq!(assert_holds(&image, &disk, options), format);

        let file = tempfile::NamedTempFile::with_suffix(".misleading.gz").unwrap();
        fs::write(&file, &image).unwrap();
        let (fixture, source) = (Fixture::new(), Source::file(file.path()).unwrap());
        fixture.declare(source, Some(format)).unwrap();
        assert!(fixture.content("disk").unwrap() == disk, "{options}");
    }
}

#[test]
fn every_kind_of_qcow2_is_read() {
    let disk = disk();
    for options in [
        "-o compat=0.10",
        "-c -o compat=0.10",
        "-o preallocation=metadata",
        "-o lazy_refcounts=on,refcount_bits=1",
        "-o cluster_size=512",
        "-c -o cluster_size=512",
        "-o cluster_size=2M",
        "-c -o cluster_size=2M",
        "-c -o cluster_size=4k,compression_type=zstd",
        "-c -o cluster_size=2M,compression_type=zstd",
        "-o extended_l2=on,cluster_size=16k",
        "-o extended_l2=on,cluster_size=2M",
        "-c -o extended_l2=on",
    ] {
        assert_holds(&convert(&format!("qcow2 {options}"), &disk), &disk, options);
    }
}

#[test]
fn an_image_that_was_written_to_gives_its_latest_state() {
    let before = disk();
    let mut after = before.clone();
    after[..1 << 16].fill(0);
    after[4 << 20..][..1024].fill(7);
    let write = "qemu-io -c 'write -z 0 64k' -c 'write -P 7 4M 1k' out";
    let snapshot = "qemu-img snapshot -c earlier out";
    for (options, first) in [
        ("qcow2", snapshot),
        ("qcow2 -c -o compat=0.10", snapshot),
        ("qcow2 -o extended_l2=on", snapshot),
        ("vmdk -o zeroed_grain=on", ":"),
        ("vhdx -o block_size=1M,subformat=fixed", ":"),
    ] {
        let script = format!("qemu-img convert -f raw -O {options} in out; {first}; {write}");
        assert_holds(&made(&script, &before), &after, options);
    }
}

#[test]
fn a_qcow2_may_end_with_the_last_byte_of_a_compressed_cluster() {
    for kind in ["zlib", "zstd"] {
        let script = format!(
            "qemu-img create -f qcow2 -o compression_type={kind} out 128k
             qemu-io -c 'write -c -P 7 0 64k' -c 'write -c -P 7 64k 64k' out"
        );
        let image = made(&script, &[]);
        assert!(!image.len().is_multiple_of(512));
        assert_holds(&image, &[7; 128 << 10], kind);
        Fixture::new().refuses(&image[..image.len() - 1], &["cut off"]);
    }
}

#[test]
fn a_vmdk_may_have_its_directory_at_its_end() {
    let disk = disk();
    let vmdk = with_vmdk_footer(&convert("vmdk -o subformat=streamOptimized", &disk));
    assert_holds(&vmdk, &disk, "with a footer");
}

#[test]
fn a_vhd_has_the_size_in_its_footer_whatever_its_geometry_says() {
    let disk = disk();
    let vhd = convert("vpc -o force_size=on", &disk);
    // As Virtual PC has it: 10 cylinders, 4 heads and 17 sectors, far short of the disk.
    let vhd = vhd_patched(&vhd_patched(&vhd, 0, 28, b"vpc "), 0, 56, &[0, 10, 4, 17]);
    assert_holds(&vhd, &disk, "a short geometry");

    // By default qemu-img grows the disk to a geometry.
    for options in ["vpc", "vpc -o subformat=fixed"] {
        let mut grown = disk.clone();
        grown.resize(disk.len().next_multiple_of(4 * 17 * 512), 0);
        assert_holds(&convert(options, &disk), &grown, options);
    }
}

#[test]
fn a_fixed_vhd_may_end_anywhere_in_a_block() {
    for length in [512, (2 << 20) - 512, 2 << 20] {
        let disk = noise("fixed", length);
        let vhd = convert("vpc -o force_size=on,subformat=fixed", &disk);
        assert_eq!(assert_holds(&vhd, &disk, &length.to_string()), "vhd");
    }
}

#[test]
fn only_the_data_of_a_huge_disk_is_read() {
    for options in [
        "qcow2",
        "vmdk",
        "vpc -o force_size=on",
        "vhdx -o block_size=1M",
    ] {
        // Otherwise qemu gives a VHDX all its blocks.
        let options = options.replace("1M", "1M,block_state_zero=on");
        let size: u64 = if options == "vmdk" { 64 << 30 } else { 1 << 40 };
        let last = size - 512;
        let script = format!(
            "qemu-img create -f {options} out {size}; qemu-io -c 'write -P 7 {last} 512' out"
        );
        let (fixture, mut steps) = (Fixture::new(), 0);
        let (label, source) = (name("huge"), stream(&made(&script, &[])));
        let imported = fixture
            .store
            .import(&label, source, None, &mut |_| steps += 1);
        let image = imported.unwrap().image;
        assert_eq!((image.size, image.data_bytes), (size, 1 << 16), "{options}");
        assert!(steps < 30, "{options}: {steps}");

        let mut end = [1; 1024];
        let reader = fixture.store.read_image(&label).unwrap();
        reader.read_at(last - 512, &mut end).unwrap();
        assert_eq!(end, *[[0; 512], [7; 512]].as_flattened(), "{options}");
    }
}
