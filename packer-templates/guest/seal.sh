#!/bin/sh
# Removes the build's identity, its user and its traces, and powers off once Packer says so.
set -eu
# shellcheck source=packer-templates/guest/family.sh
. "$(dirname "$0")/family.sh"

clean_packages
cloud-init clean --logs --seed

userdel --force --remove packer
rm -f /etc/sudoers.d/90-cloud-init-users /etc/passwd- /etc/shadow- /etc/group- /etc/gshadow- /etc/subuid- /etc/subgid-
sed -i '/# packer$/d' /etc/hosts

# What names the build's NIC.
rm -f /etc/netplan/50-cloud-init.yaml /etc/network/interfaces.d/50-cloud-init* \
    /etc/NetworkManager/system-connections/cloud-init-* /etc/systemd/network/*-cloud-init* \
    /etc/udev/rules.d/70-persistent-net.rules /var/lib/dhcp/*.leases /var/lib/NetworkManager/secret_key
grep -ls 'Created by cloud-init' /etc/sysconfig/network-scripts/ifcfg-* | xargs -r rm

# Each of these would write its file again at the shutdown.
systemctl stop systemd-random-seed.service
journalctl --relinquish-var || true # RHEL 8 lacks it, and keeps no journal on disk.
rm -rf /etc/ssh/ssh_host_* /var/lib/systemd/random-seed /var/lib/systemd/credential.secret /var/log/journal/* \
    /var/tmp/packer /root/.bash_history
[ -L /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
truncate --size=0 /etc/machine-id
find /var/log -type f -exec truncate --size=0 {} +

sync
fstrim --all --verbose
systemd-run --quiet sh -c 'until [ -e /dev/shm/packer-done ]; do sleep 1; done; systemctl poweroff'
