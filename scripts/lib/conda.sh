# shellcheck shell=bash
# Programs that Debian lacks and conda-forge has.

RATTLER_VERSION=0.28.0

# conda_install PREFIX PACKAGE=VERSION
# With micromamba and its settings where there is one, and else with the conda project's Python
# library, which pip can fetch.
conda_install() {
    local prefix=$1 package=$2 tools=$1.installer
    say "Installing $package from conda-forge into $prefix."
    rm -rf "$prefix" "$tools"
    if have micromamba; then
        micromamba create --quiet --yes --prefix "$PWD/$prefix" \
            --override-channels --channel conda-forge "$package" >/dev/null && return
        rm -rf "$prefix"
    fi
    [[ -x $VENV/bin/pip ]] || scripts/setup
    "$VENV/bin/pip" install --quiet --no-deps --target "$tools" "py-rattler==$RATTLER_VERSION" &&
        PYTHONPATH=$tools "$VENV/bin/python" scripts/lib/conda_install.py \
            "$package" "$prefix" "$tools/cache" &&
        rm -rf "$tools"
}

# for_tests PACKAGE=VERSION PROGRAM WHICH-TESTS
# Only tests need the program, so a failure stops nothing.
for_tests() {
    local prefix=build/${1%=*}
    [[ -e $prefix/$2 ]] || conda_install "$prefix" "$1" ||
        say "warning: ${1%=*} could not be installed, so $3 WILL BE SKIPPED." \
            "Put it at $prefix/$2 to run them."
}
