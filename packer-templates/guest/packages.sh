#!/bin/sh
# Installs what every image needs, and then the packages that are named.
set -eu
# shellcheck source=packer-templates/guest/family.sh
. "$(dirname "$0")/family.sh"

keep_initramfs_generic
install_basics
install_packages "$@"
