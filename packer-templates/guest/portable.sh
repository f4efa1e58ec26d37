#!/bin/sh
# Makes the system boot from any disk controller, at any port. It runs after the user's scripts, so
# that none of them can undo it.
set -eu
# shellcheck source=packer-templates/guest/family.sh
. "$(dirname "$0")/family.sh"

drivers='virtio_pci virtio_blk ahci ata_piix sd_mod nvme'

has_drivers() {
    present=$(list_initramfs "$1" && cat "/lib/modules/$1/modules.builtin")
    for driver in $drivers; do
        echo "$present" | tr - _ | grep -q "/$driver\.ko" || return 1
    done
}

keep_initramfs_generic
# A new initramfs is most of what a rebuild would add to the image service.
for kernel in /lib/modules/*/modules.builtin; do
    version=$(basename "$(dirname "$kernel")")
    # shellcheck disable=SC2086
    [ ! -e "/boot/vmlinuz-$version" ] || has_drivers "$version" || rebuild_initramfs $drivers
done

while IFS= read -r line || [ -n "$line" ]; do
    source=${line%%[[:space:]]*}
    case $source in
        /dev/mapper/*) uuid= ;;
        /dev/* | LABEL=* | PARTUUID=* | PARTLABEL=*) uuid=$(blkid -s UUID -o value "$(findfs "$source")" || true) ;;
        *) uuid= ;;
    esac
    printf '%s\n' "${uuid:+UUID=}${uuid:-$source}${line#"$source"}"
done </etc/fstab >/run/fstab
cat /run/fstab >/etc/fstab

install_loader 'console=tty0 console=ttyS0,115200 no_timer_check'

cat >/etc/cloud/cloud.cfg.d/zz_portable.cfg <<END
growpart: { mode: auto, devices: [ / ] }
resize_rootfs: true
END
sources=$(cat /etc/cloud/cloud.cfg /etc/cloud/cloud.cfg.d/*.cfg | grep ^datasource_list | tail -n 1)
case $sources in
    '' | *ConfigDrive*) ;;
    *) echo 'datasource_list: [ ConfigDrive, NoCloud, None ]' >>/etc/cloud/cloud.cfg.d/zz_portable.cfg ;;
esac
