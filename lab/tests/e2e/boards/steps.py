"""What several tests of boards do."""

import shlex

from lostwax_lab import wait
from lostwax_lab.boards.guest import DirectGuest
from lostwax_lab.instance import BOOT_TIMEOUT

KINDS = {"board": {"boards": 1}, "vm": {"boards": 0, "vms": 1}}


def boot(slot, image, **deployment):
    guest = DirectGuest.create(slot, image, **deployment)
    guest.wait_for_login()
    guest.wait_for_ssh()
    return guest


def boot_unfilled(slot, image):
    """It stays mid-fill. A boot profile might fetch ahead what a test wants unfilled."""
    return boot(slot, image, background_copy=False, boot_profile=False)


def finish_fill(guest):
    guest.set_background_copy(True)
    guest.wait_until_whole(BOOT_TIMEOUT)


def power_cycle(guest):
    guest.node.shut_down(BOOT_TIMEOUT)
    guest.console = guest.console.from_now()
    guest.node.bmc.reset("On")
    guest.wait_for_login()
    guest.wait_for_ssh()


class Job:
    """A script that runs in the guest, while the test goes on."""

    def __init__(self, guest, script):
        self._guest = guest
        job = shlex.quote(f"(set -e; {script}); echo $? > /tmp/job.status")
        guest.run(f"rm -f /tmp/job.status; sh -c {job} > /tmp/job.log 2>&1 &")

    def is_running(self):
        return bool(self._guest.attempt("test -s /tmp/job.status").returncode)

    def finish(self):
        wait.until(lambda: not self.is_running(), "the guest's job to end", BOOT_TIMEOUT)
        self._guest.run("tail -n 30 /tmp/job.log; grep -qx 0 /tmp/job.status")


def volume_file(slot):
    volume = slot.bmc.volume().rpartition("/")[2]
    return max(slot.base.spec.pool.rglob(f"{volume}*"), key=lambda file: file.stat().st_size)


def await_requests(slot, count):
    """Until one back end has served that many more of the guest's disk requests. Gives its id."""
    first_counts = {}

    def served():
        if not (backend := slot.bmc.backend()):
            return None
        assert not backend["FailedRequests"]
        pid, now = backend["ProcessId"], backend["Requests"]["Count"]
        return pid if now >= first_counts.setdefault(pid, now) + count else None

    return wait.until(served, f"{count} disk requests of {slot.name}", BOOT_TIMEOUT)
