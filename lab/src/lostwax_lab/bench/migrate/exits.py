"""How often a resident hypervisor stops a guest that is busy with its network and its disk."""

import json
import time
from contextlib import suppress

from lostwax_lab import host, wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import GuestError, WaitError
from lostwax_lab.instance import Instance
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.migration.session import Session
from lostwax_lab.network import FILES_PORT, TENANT

_SLEEP_TIMEOUT = 180
_LOADS = """
while wget -qO /dev/null {url}; do :; done > /dev/null 2>&1 &
network=$!
fio --name=load --thread --filename=/root/load --size=8m --direct=1 --rw=randrw --bs=4k \
    --time_based --runtime=1d > /dev/null 2>&1 &
disk=$!
until grep -qs '^syscw: [0-9]\\{{4\\}}' /proc/$disk/io || ! kill -0 $disk; do sleep 0.5; done
"""


def _counts(instance: Instance) -> tuple[float, dict[str, int]]:
    """A fresh report's, and when the service heard it."""
    report = instance.fresh_status()["hypervisor"]
    return time.monotonic() - report["seconds_since_heard"], report["exits_by_reason"]


def _wait_for_sleep(instance: Instance) -> None:
    """A hypervisor that stays awake is a result to report, not an error."""
    seen = [_counts(instance)[1]["apic"]]

    def asleep() -> bool:
        seen.append(_counts(instance)[1]["apic"])
        return seen[-1] == seen[-2]

    with suppress(WaitError):
        wait.until(asleep, "the hypervisor to sleep", _SLEEP_TIMEOUT)


def _work(instance: Instance) -> tuple[float, int, int]:
    """The time, the bytes that the switch has given the guest, and the commands of its disk."""
    port = TENANT.port(instance.node.spec.slot)
    (link,) = json.loads(host.run("ip", "-json", "-statistics", "link", "show", port))
    disk = instance.node.disk_statistics()
    commands = disk["rd_operations"] + disk["wr_operations"]
    return time.monotonic(), link["stats64"]["tx"]["bytes"], commands


def measure(instance: Instance, download: str, seconds: float) -> Json:
    """`download` names a file on the rack's web server."""
    _wait_for_sleep(instance)
    with Session(instance) as shell:
        shell.run(_LOADS.format(url=f"http://{TENANT.rack_address}:{FILES_PORT}/{download}"))
        (began, before), started = _counts(instance), _work(instance)
        time.sleep(seconds)
        (ended, after), stopped = _counts(instance), _work(instance)
        shell.run("kill $network && kill $disk")
    elapsed, received, commands = (b - a for a, b in zip(started, stopped, strict=True))
    if not (received and commands):
        raise GuestError(f"The loads did no work. {instance.console.ending()}")
    return {
        "by_reason": {name: (after[name] - before[name]) / (ended - began) for name in after},
        "network_mib_per_s": round(received / MIB / elapsed, 1),
        "disk_commands_per_s": round(commands / elapsed),
    }
