# shellcheck shell=bash
# Finds a Rust toolchain, for the host or for UEFI. A toolchain is named by its bin folder.

UEFI_TARGET=x86_64-unknown-uefi
RUST_MINIMUM=$(sed -n 's/^rust-version = "\(.*\)".*/\1/p' Cargo.toml)
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

# Prints the toolchains that are new enough and have their linters, the user's own choice first.
toolchains() {
    local cargo bin version
    {
        type -ap cargo || true
        RUSTUP_AUTO_INSTALL=0 rustup which --toolchain "$RUST_MINIMUM" cargo 2>/dev/null || true
    } | while read -r cargo; do
        bin=${cargo%/*}
        read -r _ version _ < <("$bin/rustc" --version 2>/dev/null) || continue
        if at_least "$version" "$RUST_MINIMUM" &&
            "$bin/cargo-clippy" --version &>/dev/null && "$bin/rustfmt" --version &>/dev/null; then
            echo "$bin"
        fi
    done
}

has_uefi_library() {
    [[ -d $("$1/rustc" --print target-libdir --target "$UEFI_TARGET") ]]
}

can_build_uefi_library() {
    [[ -f $("$1/rustc" --print sysroot)/lib/rustlib/src/rust/library/core/Cargo.toml ]] &&
        uefi_linker "$1" >/dev/null
}

# rustup's toolchains bring a linker. Debian's uses the lld of the LLVM that it was built with.
uefi_linker() {
    local host
    host=$("$1/rustc" --print target-libdir)
    type -P "${host%/lib}/bin/rust-lld" || type -P "lld-$(llvm_major "$1")"
}

llvm_major() {
    "$1/rustc" --version --verbose | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p'
}

# first_toolchain TEST: prints the first toolchain for which `TEST BIN` succeeds.
first_toolchain() {
    local bin found
    mapfile -t found < <(toolchains)
    for bin in "${found[@]}"; do
        if "$1" "$bin"; then
            echo "$bin"
            return
        fi
    done
    return 1
}

host_toolchain() {
    first_toolchain true
}

uefi_toolchain() {
    first_toolchain has_uefi_library || first_toolchain can_build_uefi_library
}
