# shellcheck shell=bash
# How this machine reaches its package mirrors, for a new system that must reach the same.

LOCAL_AUTHORITIES=/usr/local/share/ca-certificates

# apt_mirror LABEL: fails if this machine's apt has no such source.
apt_mirror() {
    grep -m 1 ^http <<<"$(apt-get indextargets --format "\$(REPO_URI)" "Label: $1")"
}

debian_mirror() {
    apt_mirror Debian || echo https://deb.debian.org/debian/
}

# copy_mirror_settings ROOT SUITE
copy_mirror_settings() {
    local root=$1 suite=$2 mirror security file
    # The new system has no certificates yet, and apt checks signatures anyway.
    mirror=$(apt_mirror Debian) || mirror=http://deb.debian.org/debian/
    security=$(apt_mirror Debian-Security) || security=http://deb.debian.org/debian-security/
    printf 'deb %s %s main\n' "$mirror" "$suite" "$mirror" "$suite-updates" \
        "$security" "$suite-security" >"$root/etc/apt/sources.list"
    apt-config dump | sed -nE '/^Acquire::(https?::|Check-Valid-Until |Check-Date |Retries |Force)/Ip' \
        >"$root/etc/apt/apt.conf.d/99host"

    for file in /etc/hosts /etc/resolv.conf "$LOCAL_AUTHORITIES"/*.crt; do
        [[ ! -f $file ]] || install -D -m 644 "$file" "$root$file"
    done
    # Cargo looks in every folder above its own, so this serves all users.
    file=${CARGO_HOME:-$HOME/.cargo}/config.toml
    [[ ! -f $file ]] ||
        awk '/^\[/ { is_kept = /^\[(source|registries|http|net)[].]/ } is_kept' "$file" |
        install -D -m 644 /dev/stdin "$root/.cargo/config.toml"
}

# Prints NAME=VALUE for each variable that leads to a mirror.
mirror_variables() {
    local index
    env | grep -iE '^((https?|no)_proxy|GOPROXY|GOSUMDB|RUSTUP_DIST_SERVER)=' || true
    index=${PIP_INDEX_URL:-$(python3 -m pip config get global.index-url 2>/dev/null)} || true
    [[ -z $index ]] || echo "PIP_INDEX_URL=$index"
    # Some clients have a list of their own, and would not know this machine's authorities.
    if compgen -G "$LOCAL_AUTHORITIES/*.crt" >/dev/null; then
        printf '%s=/etc/ssl/certs/ca-certificates.crt\n' PIP_CERT SSL_CERT_FILE
    fi
}
