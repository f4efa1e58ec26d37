//! Takes the vector kernels out of the sources of ring and BLAKE3, as `Cargo.lock` has them.
//!
//! Neither crate builds its assembly for UEFI, and no intrinsic compiles for a soft-float target.
//! But rustc's own assembler takes their files for Linux, less what only ELF has. So the hypervisor
//! and the host's tests run the same instructions.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

/// The name of the output, the package and its file.
const KERNELS: [(&str, &str, &str); 3] = [
    (
        "cipher",
        "ring",
        "pregenerated/chacha20_poly1305_x86_64-elf.S",
    ),
    ("hash_sse41", "blake3", "c/blake3_sse41_x86-64_unix.S"),
    ("hash_avx2", "blake3", "c/blake3_avx2_x86-64_unix.S"),
];

/// How the lines begin that are for the preprocessor, a debugger or one format of object files.
/// With no sections, the constants lie among the code.
const LEFT_OUT: [&str; 12] = [
    "#",
    "//",
    "_CET_ENDBR",
    ".cfi_",
    ".glob",
    ".hidden",
    ".intel_syntax",
    ".section",
    ".size",
    ".static_data",
    ".text",
    ".type",
];

fn main() {
    let metadata = metadata();
    let workspace = Path::new(metadata["workspace_root"].as_str().expect("a path"));
    let lock = workspace.join("Cargo.lock");
    println!("cargo::rerun-if-changed={}", lock.display());
    let out = PathBuf::from(variable("OUT_DIR"));
    for (name, package, file) in KERNELS {
        let path = manifest(&metadata, package).with_file_name(file);
        let source = fs::read_to_string(&path);
        let source = source.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        fs::write(out.join(format!("{name}.s")), adapt(name, &source)).expect("OUT_DIR is ours");
    }
}

fn variable(name: &str) -> String {
    env::var(name).expect("cargo sets it")
}

fn metadata() -> Value {
    let output = Command::new(variable("CARGO"))
        .args(["metadata", "--locked", "--format-version=1"])
        .args(["--filter-platform", &variable("HOST")])
        .output()
        .expect("cargo runs");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "cargo metadata: {complaint}");
    serde_json::from_slice(&output.stdout).expect("it prints JSON")
}

/// That of the version which this crate depends on, since the workspace may have others.
fn manifest<'a>(metadata: &'a Value, package: &str) -> &'a Path {
    let find = |list: &'a Value, key: &str, value: &Value| {
        let found = list.as_array().into_iter().flatten();
        let mut found = found.filter(|entry| entry[key] == *value);
        found
            .next()
            .unwrap_or_else(|| panic!("cargo metadata lists no {value}"))
    };
    let (packages, nodes) = (&metadata["packages"], &metadata["resolve"]["nodes"]);
    let this = find(packages, "name", &variable("CARGO_PKG_NAME").into());
    let dependencies = &find(nodes, "id", &this["id"])["deps"];
    let id = &find(dependencies, "name", &package.into())["pkg"];
    let path = find(packages, "id", id)["manifest_path"].as_str();
    Path::new(path.expect("a path"))
}

/// Each label gets a prefix, for the files share some, and a host program links the originals too.
fn adapt(name: &str, source: &str) -> String {
    let is_kept = |line: &&str| !LEFT_OUT.iter().any(|start| line.starts_with(start));
    let lines: Vec<_> = source.lines().map(str::trim).filter(is_kept).collect();
    let labels = lines.iter().filter_map(|line| line.strip_suffix(':'));
    let is_named = |label: &&str| !label.starts_with(|c: char| c == '.' || c.is_ascii_digit());
    let labels: HashSet<_> = labels.filter(is_named).collect();
    let ends_word = |c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == '.');

    let mut text = String::from(".text\n");
    for line in lines {
        if let Some(label) = line.strip_suffix(':').filter(is_named) {
            text += &format!(".globl lostwax_{name}_{label}\n");
        }
        for piece in line.split_inclusive(ends_word) {
            if labels.contains(piece.trim_end_matches(ends_word)) {
                text += &format!("lostwax_{name}_");
            }
            text += piece;
        }
        text.push('\n');
    }
    text
}
