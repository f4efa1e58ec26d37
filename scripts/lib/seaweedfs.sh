# shellcheck shell=bash
# SeaweedFS, the S3 server that the store is tested against. Debian lacks it, and conda-forge has it.

SEAWEEDFS=build/seaweedfs
SEAWEEDFS_VERSION=4.18
RATTLER_VERSION=0.28.0

# With micromamba and its settings where there is one, and else with the conda project's Python
# library, which pip can fetch.
install_seaweedfs() {
    local tools=$SEAWEEDFS.installer package=seaweedfs=$SEAWEEDFS_VERSION
    if have micromamba; then
        micromamba create --quiet --yes --prefix "$PWD/$SEAWEEDFS" \
            --override-channels --channel conda-forge "$package" >/dev/null && return
    fi
    rm -rf "$tools"
    "$VENV/bin/pip" install --quiet --no-deps --target "$tools" "py-rattler==$RATTLER_VERSION" &&
        PYTHONPATH=$tools "$VENV/bin/python" scripts/lib/conda_install.py \
            "$package" "$SEAWEEDFS" "$tools/cache" &&
        rm -rf "$tools"
}

# Only tests need it, so a failure stops nothing.
setup_seaweedfs() {
    [[ -x $SEAWEEDFS/bin/weed ]] && return
    say "Installing SeaweedFS $SEAWEEDFS_VERSION from conda-forge into $SEAWEEDFS."
    rm -rf "$SEAWEEDFS"
    install_seaweedfs || say "warning: SeaweedFS could not be installed, so THE S3 TESTS WILL BE" \
        "SKIPPED. Put its program at $SEAWEEDFS/bin/weed to run them."
}
