//! Disk images for tests. The server's tests use this file too.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

pub const MIB: u64 = 1 << 20;

/// Runs a program that must succeed, and returns what it printed.
pub fn run(program: &str, arguments: &[&str], file: &Path) -> String {
    let search = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let mut command = Command::new(program);
    let output = command
        .env("PATH", search)
        .args(arguments)
        .arg(file)
        .output();
    let output = output.unwrap_or_else(|error| panic!("{program} (run `make setup`): {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}

/// Bytes that do not compress.
pub fn noise(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let mut hasher = blake3::Hasher::new();
    hasher
        .update(seed.as_bytes())
        .finalize_xof()
        .fill(&mut bytes);
    bytes
}

/// An empty disk of 6 MiB, partitioned by these arguments of `sgdisk`.
pub fn partitioned(arguments: &[&str]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(6 * MIB).unwrap();
    run("sgdisk", arguments, file.path());
    fs::read(file.path()).unwrap()
}

/// A FAT volume that `mkfs.fat` makes with these arguments, and that has these files of noise.
pub fn fat(arguments: &[&str], bytes: u64, files: &[(&str, usize)]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let (volume, tree) = (folder.path().join("volume"), folder.path().join("tree"));
    File::create(&volume).unwrap().set_len(bytes).unwrap();
    run("mkfs.fat", &[&["--invariant"], arguments].concat(), &volume);
    for (path, length) in files {
        fs::create_dir_all(tree.join(path).parent().unwrap()).unwrap();
        fs::write(tree.join(path), noise(path, *length)).unwrap();
    }
    let tops = fs::read_dir(tree).into_iter().flatten();
    let mut tops: Vec<_> = tops.map(|it| it.unwrap().path()).collect();
    tops.sort();
    let mut arguments = vec!["-s", "-i", volume.to_str().unwrap()];
    arguments.extend(tops.iter().map(|it| it.to_str().unwrap()));
    if !tops.is_empty() {
        run("mcopy", &arguments, "::".as_ref());
    }
    fs::read(volume).unwrap()
}

pub const LOADER: &str = "EFI/BOOT/BOOTX64.EFI";

/// The disk with an EFI system partition's content in its second MiB.
pub fn with_loader(mut disk: Vec<u8>) -> Vec<u8> {
    let esp = fat(&[], MIB, &[(LOADER, 300_000)]);
    disk[MIB as usize..][..esp.len()].copy_from_slice(&esp);
    disk
}

/// A disk with boot code, a boot loader of noise, and a root partition of text and holes.
pub fn bootable() -> Vec<u8> {
    // `sgdisk` sleeps for a second after each write.
    static DISK: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let mut disk = with_loader(partitioned(&[
            "-n",
            "15:1M:+1M",
            "-t",
            "15:ef00",
            "-n",
            "1:2M:0",
        ]));
        let text = b"lost wax ".repeat(30_000);
        for (offset, bytes) in [
            (0, noise("boot code", 440)),
            (4 * MIB - 1000, text),
            (6 * MIB - 40_000, noise("end of the root", 20_000)),
        ] {
            disk[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        disk
    });
    DISK.clone()
}

/// What `qemu-img convert` makes of a raw disk with these arguments.
pub fn converted(raw: &[u8], arguments: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let (input, output) = (folder.path().join("in"), folder.path().join("out"));
    File::create(&input).unwrap().write_all_at(raw, 0).unwrap();
    let input = input.to_str().unwrap();
    let arguments = [&["convert", "-f", "raw"], arguments, &[input]].concat();
    run("qemu-img", &arguments, &output);
    fs::read(output).unwrap()
}
