"""scripts/cargo picks the first toolchain that can do the job."""

HOST = "scripts/cargo build"
UEFI = "scripts/cargo build --target x86_64-unknown-uefi"


def add_toolchain(machine, name, version="1.999.0", uefi=False, source=False):
    root = machine.home / name
    folder = root / "bin"
    folder.mkdir(parents=True)
    machine.path.append(folder)
    machine.program(
        "rustc",
        f"""case "$*" in
            --version*) echo "rustc {version} (0000000)"; echo "LLVM version: 22.1.0" ;;
            *sysroot) echo {root} ;;
            *uefi) echo {root}/uefi/lib ;;
            *) echo {root}/host/lib ;;
        esac""",
        folder,
    )
    machine.program("cargo", f"echo {name} $CARGO_UNSTABLE_BUILD_STD", folder)
    machine.program("cargo-clippy", "", folder)
    machine.program("rustfmt", "", folder)
    if uefi:
        (root / "uefi/lib").mkdir(parents=True)
    if source:
        core = root / "lib/rustlib/src/rust/library/core"
        core.mkdir(parents=True)
        (core / "Cargo.toml").touch()
        machine.program("lld-22", "")


def test_a_toolchain_that_is_too_old_is_passed_over(machine):
    add_toolchain(machine, "old", version="1.9.0", uefi=True)
    add_toolchain(machine, "new", uefi=True)
    assert machine.run(HOST).stdout == machine.run(UEFI).stdout == "new\n"


def test_without_the_uefi_library_only_that_build_uses_the_fallback(machine):
    add_toolchain(machine, "own")
    add_toolchain(machine, "debian", source=True)
    assert machine.run(HOST).stdout == "own\n"
    assert machine.run(UEFI).stdout == "debian core,alloc\n"


def test_an_installed_uefi_library_is_preferred_to_building_one(machine):
    add_toolchain(machine, "debian", source=True)
    add_toolchain(machine, "rustup", uefi=True)
    assert machine.run(UEFI).stdout == "rustup\n"


def test_no_toolchain_names_the_cure(machine):
    for command in (HOST, UEFI):
        result = machine.run(command)
        assert result.returncode == 1
        assert "run 'make setup'" in result.stderr
