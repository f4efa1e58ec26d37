# shellcheck shell=sh
# Sets FAMILY, and loads the functions that differ by it: install_packages, install_basics,
# list_initramfs, keep_initramfs_generic, rebuild_initramfs, install_loader and clean_packages.

export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"

# shellcheck disable=SC1091
case $(. /etc/os-release && echo " $ID ${ID_LIKE:-} ") in
    *" debian "* | *" ubuntu "*) FAMILY=debian ;;
    *" rhel "* | *" centos "* | *" fedora "*) FAMILY=rhel ;;
    *)
        echo "error: this image is of neither the Debian nor the RHEL family" >&2
        exit 1
        ;;
esac
# shellcheck source=/dev/null
. "$(dirname "$0")/$FAMILY.sh"
