# shellcheck shell=sh
# RHEL, its rebuilds, CentOS Stream and Fedora.

install_packages() {
    [ $# -eq 0 ] || rpm --query --quiet "$@" || dnf --assumeyes --setopt=install_weak_deps=False install "$@"
}

# Cloud images have only kernel-core, which lacks the drivers of many real NICs.
install_basics() {
    install_packages kernel shim-x64 grub2-efi-x64 grubby cloud-init cloud-utils-growpart
}

list_initramfs() {
    lsinitrd "/boot/initramfs-$1.img"
}

keep_initramfs_generic() {
    echo 'hostonly="no"' >/etc/dracut.conf.d/zz-portable.conf
}

rebuild_initramfs() {
    echo "add_drivers+=\" $* \"" >>/etc/dracut.conf.d/zz-portable.conf
    dracut --force --regenerate-all
}

# shim's package owns the fallback path.
install_loader() {
    grubby --update-kernel=ALL --args="$1"
}

clean_packages() {
    dnf clean all
    # It ties LVM to the build's disk.
    rm -f /etc/lvm/devices/system.devices
}
