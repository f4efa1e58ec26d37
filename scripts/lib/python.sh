# shellcheck shell=bash
# The Python environment: the lock's packages, and the project's own as editable installs.

VENV=build/venv
PYTHON_MINIMUM=3.11
PYTHON_PROJECTS=(ironic-driver ironic-driver/client lab)

# Prints an interpreter that is new enough: $PYTHON, or else the first of the usual ones.
find_python() {
    local python version candidates=(python3 /usr/bin/python3)
    [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
    for python in "${candidates[@]}"; do
        if read -r _ version < <("$python" --version 2>/dev/null) &&
            at_least "$version" "$PYTHON_MINIMUM"; then
            echo "$python"
            return
        fi
    done
    die "Python $PYTHON_MINIMUM or later is needed (tried ${candidates[*]}); set PYTHON to one"
}

# An environment holds absolute paths, so it dies when its interpreter or its folder moves.
venv_works() {
    [[ $("$VENV/bin/pip" --version 2>/dev/null) == *"$(pwd -P)/$VENV/"* ]]
}

ensure_venv() {
    local python
    venv_works && return
    python=$(find_python)
    "$python" -m venv --clear "$VENV"
}

setup_python() {
    local wanted stamp=$VENV/installed-from
    ensure_venv
    wanted=$(sha256sum requirements.lock "${PYTHON_PROJECTS[@]/%//pyproject.toml}")
    [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return

    say "Installing Ironic and the other Python packages into $VENV."
    "$VENV/bin/pip" install --quiet --no-deps --requirement requirements.lock
    "$VENV/bin/pip" install --quiet --no-deps --no-build-isolation \
        "${PYTHON_PROJECTS[@]/#/--editable=./}"
    "$VENV/bin/pip" check >&2 || die "requirements.lock is out of date; run 'make lock'"
    echo "$wanted" >"$stamp"
}
