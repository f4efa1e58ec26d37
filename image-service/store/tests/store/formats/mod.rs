//! Every disk format and compression, as `qemu-img` and the real compressors write them.

mod compressed;
mod detection;
mod refused;
mod sound;

use std::fs;
use std::process::Command;

use lostwax_store::{Access, Import, ImportError, Imported, Source};

use crate::disks::{MIB, noise};
use crate::fixture::{Fixture, name, stream};

/// A disk with no partition table, which would give away that it is cut off. It has holes, text and
/// noise, data in its last sector, and a size that is no multiple of a chunk.
fn disk() -> Vec<u8> {
    let mut disk = vec![0; 5 * MIB as usize + 3 * 512];
    let end = disk.len();
    for (offset, bytes) in [
        (0, noise("start", 70_000)),
        (2 * MIB as usize - 1000, b"lost wax ".repeat(20_000)),
        (3 * MIB as usize + 9000, noise("island", 10)),
        (end - 700, b"the end".repeat(100)),
    ] {
        disk[offset..][..bytes.len()].copy_from_slice(&bytes);
    }
    disk
}

/// Runs a shell script in a folder where the file `in` holds `input`, and returns the file `out`.
fn made(script: &str, input: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in"), input).unwrap();
    let mut shell = Command::new("sh");
    let output = shell.args(["-ec", script]).current_dir(&folder).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    fs::read(folder.path().join("out")).unwrap()
}

fn convert(options: &str, raw: &[u8]) -> Vec<u8> {
    made(&format!("qemu-img convert -f raw -O {options} in out"), raw)
}

fn create(options: &str) -> Vec<u8> {
    made(&format!("qemu-img create -f {options} out"), &[])
}

fn pack(compressor: &str, bytes: &[u8]) -> Vec<u8> {
    made(&format!("{compressor} <in >out"), bytes)
}

/// The formats, by the name to declare and by their options of `qemu-img convert`.
const FORMATS: [(&str, &str); 8] = [
    ("qcow2", "qcow2"),
    ("qcow2", "qcow2 -c"),
    ("qcow2", "qcow2 -c -o compression_type=zstd"),
    ("vmdk", "vmdk"),
    ("vmdk", "vmdk -o subformat=streamOptimized"),
    ("vhd", "vpc -o force_size=on"),
    ("vhd", "vpc -o force_size=on,subformat=fixed"),
    ("vhdx", "vhdx -o block_size=1M"),
];

/// Where `pattern` first is.
fn find(bytes: &[u8], pattern: &[u8]) -> usize {
    let mut windows = bytes.windows(pattern.len());
    windows.position(|window| window == pattern).unwrap()
}

fn patched(bytes: &[u8], offset: usize, patch: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[offset..][..patch.len()].copy_from_slice(patch);
    bytes
}

/// Patches the VHD footer at `footer`, and keeps its checksum right.
fn vhd_patched(vhd: &[u8], footer: usize, offset: usize, patch: &[u8]) -> Vec<u8> {
    let vhd = patched(&patched(vhd, footer + offset, patch), footer + 64, &[0; 4]);
    let sum: u32 = vhd[footer..][..512].iter().copied().map(u32::from).sum();
    patched(&vhd, footer + 64, &(!sum).to_be_bytes())
}

/// A streamOptimized VMDK as VMware and VirtualBox end it: only a footer says where the directory is.
fn with_vmdk_footer(vmdk: &[u8]) -> Vec<u8> {
    let marker = patched(&patched(&[0; 512], 0, &[1]), 12, &[3]);
    let start = patched(vmdk, 56, &[0xFF; 8]);
    [&start, &marker, &vmdk[..512], &[0; 512]].concat()
}

impl Fixture {
    /// Imports as "disk".
    fn declare(&self, source: Source, format: Option<&str>) -> Result<Imported, ImportError> {
        let import = Import {
            name: name("disk"),
            source,
            checksum: None,
            format: format.map(|format| format.parse().unwrap()),
            access: Access::default(),
        };
        self.store.import_with(import, &mut |_| {})
    }
}

/// Checks every byte that `file` imports to, and returns the format that was recorded.
#[track_caller]
fn assert_holds(file: &[u8], disk: &[u8], label: &str) -> String {
    let fixture = Fixture::new();
    let imported = fixture.declare(stream(file), None);
    let image = imported.unwrap_or_else(|it| panic!("{label}: {it}")).image;
    assert!(fixture.content("disk").unwrap() == disk, "{label}");
    assert_eq!(image.received_bytes, file.len() as u64, "{label}");
    image.format.unwrap()
}

/// Lengths to cut a file to: at its start, on and off sectors throughout, and at its very end.
fn cuts(length: usize) -> impl Iterator<Item = usize> {
    let throughout = (1..6).map(move |step| length * step / 6);
    let throughout = throughout.flat_map(|cut| [cut | 1, cut & !511]);
    let cuts = throughout.chain([10, 512, length.saturating_sub(512), length - 1]);
    cuts.filter(move |cut| (10..length).contains(cut))
}
