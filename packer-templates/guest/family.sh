# shellcheck shell=sh
# Loads the functions that differ between the families: install_packages, install_basics,
# list_initramfs, keep_initramfs_generic, rebuild_initramfs, install_loader and clean_packages.

export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"

# shellcheck disable=SC1091
case $(. /etc/os-release && echo " $ID ${ID_LIKE:-} ") in
    *" debian "* | *" ubuntu "*) . "$(dirname "$0")/debian.sh" ;;
    *" rhel "* | *" centos "* | *" fedora "*) . "$(dirname "$0")/rhel.sh" ;;
    *)
        echo "error: this image is of neither the Debian nor the RHEL family" >&2
        exit 1
        ;;
esac
