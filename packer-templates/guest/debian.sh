# shellcheck shell=sh
# Debian and Ubuntu.

export DEBIAN_FRONTEND=noninteractive

apt_get() {
    apt-get --quiet --yes -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold \
        -o Acquire::Languages=none "$@"
}

installed() {
    dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' "$@" 2>/dev/null |
        sed -n 's/^installed //p'
}

update_lists() {
    [ -e /run/packer-apt-updated ] || apt_get update --error-on=any
    touch /run/packer-apt-updated
}

install_packages() {
    [ "$(installed "$@" | wc -l)" -lt $# ] || return 0
    update_lists
    apt_get install --no-install-recommends "$@"
}

# The kernels made for clouds lack the drivers of real disks and NICs.
install_basics() {
    kernel=linux-image-amd64
    ! grep -q ubuntu /etc/os-release || kernel=linux-image-generic
    if [ -z "$(installed $kernel)" ] && [ "$(df -Pm / | awk 'NR == 2 {print $4}')" -lt 2048 ]; then
        echo "error: a generic kernel needs 2 GiB of free space. Give a larger size, such as 8G" >&2
        exit 1
    fi
    install_packages $kernel grub-efi-amd64-signed shim-signed cloud-init cloud-guest-utils gdisk
    cloud_kernels=$(installed 'linux-image-*cloud-amd64' 'linux-image-*kvm')
    [ -n "$cloud_kernels" ] || return 0
    echo 'linux-base linux-base/removing-running-kernel boolean false' | debconf-set-selections
    # shellcheck disable=SC2086
    apt_get purge $cloud_kernels
}

list_initramfs() {
    lsinitramfs "/boot/initrd.img-$1"
}

keep_initramfs_generic() {
    echo MODULES=most >/etc/initramfs-tools/conf.d/zz-portable
    echo RESUME=none >>/etc/initramfs-tools/conf.d/zz-portable
}

rebuild_initramfs() {
    printf '%s\n' "$@" >>/etc/initramfs-tools/modules
    update-initramfs -u -k all
}

# The two answers make later upgrades keep the fallback path current, and leave the boot order alone.
install_loader() {
    mkdir -p /etc/default/grub.d
    cat >/etc/default/grub.d/zz-portable.cfg <<END
GRUB_CMDLINE_LINUX="\$GRUB_CMDLINE_LINUX $1"
GRUB_TIMEOUT=0
GRUB_DISABLE_OS_PROBER=true
GRUB_DISABLE_LINUX_UUID=false
GRUB_FORCE_PARTUUID=
END
    debconf-set-selections <<END
grub-efi-amd64 grub2/force_efi_extra_removable boolean true
grub-efi-amd64 grub2/update_nvram boolean false
END
    # Ubuntu lacks the option, since it always does that.
    fallback=$(grub-install --help | grep -o -e --force-extra-removable || true)
    grub-install --target=x86_64-efi --uefi-secure-boot --no-nvram ${fallback:+"$fallback"}
    update-grub
}

clean_packages() {
    apt_get clean
    [ ! -f /etc/apt/sources.list ] || sed -i 's#://[^/ ]*@#://#' /etc/apt/sources.list
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/debconf/*-old /var/lib/dpkg/*-old
}
