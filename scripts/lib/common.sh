# shellcheck shell=bash
# Shared by the scripts, which run from the repository's root.

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "error: $*"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# at_least VERSION MINIMUM
at_least() {
    printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet
}

# The one version number of a release.
project_version() {
    sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml
}
