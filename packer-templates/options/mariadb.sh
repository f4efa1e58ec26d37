#!/bin/sh
# mariadb.sh DEB: installs the plug-in, and the one version of MariaDB that it loads into.
set -eu
# shellcheck source=packer-templates/guest/family.sh
. "$(dirname "$0")/family.sh"

refuse() {
    echo "error: $*" >&2
    exit 1
}

[ "$FAMILY" = debian ] ||
    refuse "mariadb_plugin is a Debian package, but this image is of the RHEL family. Leave it out"
[ "$(dpkg-deb --field "$1" Package)" = mariadb-plugin-lostwax ] ||
    refuse "mariadb_plugin is not the package mariadb-plugin-lostwax, which scripts/mariadb-engine makes"

version=$(dpkg-deb --field "$1" Depends | sed -n 's/.*mariadb-server[a-z-]* (= \([^)]*\)).*/\1/p')
cure='Build it with scripts/mariadb-engine --server-version'
if [ -n "$(installed mariadb-server-core)" ]; then
    present=$(dpkg-query --show --showformat='${Version}' mariadb-server-core)
    dpkg --compare-versions "$present" le "$version" ||
        refuse "the plug-in is for MariaDB $version, but this image has $present. $cure $present"
fi
update_lists
offered=$(apt-cache madison mariadb-server | awk '{print $3}' | sort -u | xargs)
case " $offered " in
    *" $version "*) ;;
    *) refuse "the plug-in is for MariaDB $version, but this image's mirrors have ${offered:-none}. $cure VERSION" ;;
esac

# It stays, since an upgrade of the server alone would leave the tables without their engine.
cat >/etc/apt/preferences.d/mariadb-plugin-lostwax <<END
Explanation: mariadb-plugin-lostwax loads only into this version. Change both together.
Package: src:mariadb
Pin: version $version
Pin-Priority: 1001
END
apt_get install --no-install-recommends "$1"
