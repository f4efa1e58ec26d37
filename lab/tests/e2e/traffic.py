"""Using the small guest's tenant NIC."""

import subprocess

from lostwax_lab.machine.hardware import MIB

from . import guest

FIND_NIC = "nic=$(basename $(dirname $(grep -lix {mac} /sys/class/net/*/address)))"
_BULK = 2 * MIB


def on_nic(instance, script):
    """The script, with the name of the tenant NIC in `$nic`."""
    return f"{FIND_NIC.format(mac=instance.node.tenant_mac)}; {script}"


def assert_bulk_arrives(instance):
    """Each way, in packets that the driver leaves to the card to cut up and to sum."""
    expected = instance.run(f"head -c {_BULK} /dev/urandom > /tmp/bulk; sha256sum < /tmp/bulk")

    def ssh(command, given=b""):
        arguments = [*instance.ssh_command(), command]
        return subprocess.run(arguments, input=given, capture_output=True, check=True).stdout

    data = ssh("cat /tmp/bulk")
    assert guest.sha256(data) == expected.split()[0]
    assert ssh("sha256sum", data).decode().strip() == expected


def interrupt(instance, script, while_down=lambda: None, then="true"):
    """Run a script that takes the network down, and then have the guest set it up again."""
    console = instance.console.from_now()
    restart = f"{then}; /etc/init.d/config-drive; echo network-$((1 + 1))-up"
    whole = f"sleep 1; {script}; echo network-$((1 + 1))-down; sleep 3; {restart}"
    instance.run(on_nic(instance, f"set +e; ({whole}) > /dev/console 2>&1 < /dev/null &"))
    console.wait_for("network-2-down", 120)
    while_down()
    console.wait_for("network-2-up", 120)
    instance.wait_for_ssh()


def reload_driver(instance):
    driver = instance.node.spec.hardware.tenant_nic
    interrupt(instance, f"rmmod {driver}; modprobe {driver}")


def move_registers(instance):
    """Linux gives a device that it finds anew another place than the firmware did."""
    where = on_nic(instance, "head -n 1 /sys/class/net/$nic/device/resource")
    before = instance.run(where)
    interrupt(instance, "echo 1 > /sys/class/net/$nic/device/remove; echo 1 > /sys/bus/pci/rescan")
    assert instance.run(where) != before
