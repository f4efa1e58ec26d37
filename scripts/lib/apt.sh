# shellcheck shell=bash
# Installs Debian or Ubuntu packages, with the user's consent.

apt_updated=false
sudo_allowed=${LOSTWAX_ASSUME_YES:-0}

# Installs those of the named packages that are missing.
apt_install() {
    local installed package missing=()
    have dpkg-query ||
        die "set-up needs Debian or Ubuntu. Elsewhere, install the equivalents of these" \
            "packages and Rust, and set LOSTWAX_SKIP_APT=1: $*"
    installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n')
    for package; do
        grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    say "Lostwax needs these packages, and will install them with apt:"
    say "${missing[*]}"
    apt_update
    as_root apt-get install --quiet --yes --no-install-recommends --no-remove "${missing[@]}" ||
        die "apt could not install the packages; its message is above"
}

# Tells whether this machine's sources offer a package.
apt_offers() {
    local policy
    policy=$(LC_ALL=C apt-cache policy "$1")
    [[ $policy =~ Candidate:\ [0-9] ]]
}

apt_update() {
    "$apt_updated" && return
    # One dead third-party source fails the update, yet rarely matters to the install.
    as_root apt-get update --quiet || say "warning: some of apt's sources could not be read"
    apt_updated=true
}

as_root() {
    if [[ $(id -u) == 0 ]]; then
        DEBIAN_FRONTEND=noninteractive "$@"
    else
        ask_for_sudo
        sudo DEBIAN_FRONTEND=noninteractive "$@"
    fi
}

ask_for_sudo() {
    local answer
    have sudo || die "sudo is not installed. Install the packages above as root, then try again"
    [[ $sudo_allowed == 1 ]] && return
    [[ -t 0 ]] ||
        die "there is no terminal on which to ask about sudo. Set LOSTWAX_ASSUME_YES=1 to allow" \
            "it, or install the packages above yourself"
    read -r -p "Run apt-get with sudo? [y/N] " answer || true
    [[ ${answer,,} =~ ^y(es)?$ ]] ||
        die "nothing was installed. Install the packages above yourself, then try again"
    sudo_allowed=1
}
