# shellcheck shell=bash
# Fetches one version of MariaDB from this machine's apt sources, without root. Debian's -dev
# packages lack the headers that a storage engine needs, so those come from the source package.

MARIADB_SERIES=10.11
MARIADB_PACKAGES=(mariadb-{server,client}{,-core} libmariadb-dev libmariadbd-dev)

# mariadb_fetch FOLDER [VERSION] leaves FOLDER/server, FOLDER/source and FOLDER/version. Where
# the distribution has another series, it leaves FOLDER/not-offered instead, which says so.
mariadb_fetch() {
    local folder=$1 wanted=$2 version versions
    [[ -e $folder/version && (-z $wanted || $wanted == "$(<"$folder/version")") ]] && return
    have apt-get || die "the MariaDB engine is built from Debian's or Ubuntu's packages, with apt"

    rm -f "$folder/not-offered"
    say "Fetching MariaDB's headers and server (once)."
    mariadb_sources "$folder/apt"
    versions=${wanted:-$(mariadb_versions "$folder/apt")}
    if [[ -z $versions ]]; then
        [[ -n $(mariadb_apt "$folder/apt" apt-cache madison mariadb-server-core) ]] ||
            die "apt offers no MariaDB at all. Check its sources"
        echo "the engine is for MariaDB $MARIADB_SERIES, which apt does not offer here. Build it" \
            "on Debian 12 or Ubuntu 24.04" >"$folder/not-offered"
        return
    fi
    for version in $versions; do
        if mariadb_download "$folder/apt" "$version" >"$folder/download.log" 2>&1; then
            mariadb_unpack "$folder"
            echo "$version" >"$folder/version"
            say "The engine is built for MariaDB $version."
            return
        fi
        say "warning: apt cannot get the source and packages of MariaDB $version:" \
            "$(grep -m 1 ^E: "$folder/download.log")"
    done
    die "found no MariaDB to build for; see $folder/download.log"
}

# mariadb_apt STATE PROGRAM ARGUMENTS... runs one of apt's programs on the private sources.
mariadb_apt() {
    "$2" -o Dir::Etc::SourceList="$1/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$1/lists" -o Dir::Cache="$1/cache" \
        -o APT::Sandbox::User="$(id -un)" "${@:3}"
}

# The distribution's own repositories, each with the deb-src line that few machines have.
mariadb_sources() {
    local state=$1 origin
    mkdir -p "$state"/{lists,cache/archives}/partial
    for origin in Debian Ubuntu; do
        apt-get indextargets --format "\$(REPO_URI) \$(RELEASE) \$(COMPONENT)" \
            "Origin: $origin" "Created-By: Packages"
    done | sort --unique | sed 's/.*/deb &\ndeb-src &/' >"$state/sources.list"
    [[ -s $state/sources.list ]] ||
        die "apt knows no repository of Debian or Ubuntu. Run apt-get update"
    mariadb_apt "$state" apt-get update -qq -o Acquire::Languages=none ||
        say "warning: some of apt's sources could not be read"
}

# The installed version first, then those on offer, newest first.
mariadb_versions() {
    {
        dpkg-query --show --showformat '${Version}\n' mariadb-server-core 2>/dev/null || true
        mariadb_apt "$1" apt-cache madison mariadb-server-core | awk '{ print $3 }'
    } | awk -v series=":$MARIADB_SERIES." 'index($0, series) && !seen[$0]++'
}

mariadb_download() (
    rm -rf "$1/files"
    mkdir "$1/files" && cd "$1/files" &&
        mariadb_apt "$1" apt-get source --download-only --only-source "mariadb=$2" &&
        mariadb_apt "$1" apt-get download "${MARIADB_PACKAGES[@]/%/=$2}"
)

mariadb_unpack() {
    local folder=$1 files=$1/apt/files package
    rm -rf "${folder:?}"/{version,server,source,objects/plugin}
    mkdir "$folder"/{server,source}
    for package in "$files"/*.deb; do
        dpkg-deb --fsys-tarfile "$package" |
            tar --extract --directory "$folder/server" --exclude 'libmariadbd.a'
    done
    # Through dpkg-source, since the distribution's patches may touch a header.
    dpkg-source --no-copy --extract "$files"/*.dsc "$files/tree" >>"$folder/download.log" 2>&1 ||
        die "MariaDB's source does not unpack; see $folder/download.log"
    mv "$files"/tree/{include,sql,wsrep-lib} "$folder/source"
    cp "$folder"/source/include/probes_mysql_nodtrace.h{.in,}
    rm -rf "$folder/apt"
}
