"""Taking a slot that Ironic runs to the end of its copy, or of its transfer."""

from lostwax_lab import wait
from lostwax_lab.instance import BOOT_TIMEOUT, COPY_TIMEOUT


def finish_copy(guest):
    slot = guest.node
    slot.lab.ironic.set_field(slot.name, "instance_info/lostwax_background_copy", value=True)

    def is_done():
        return slot.record()["properties"].get("lostwax_status", {}).get("state") == "done"

    wait.until(is_done, "the copy to end", COPY_TIMEOUT, 0.5)
    assert (guest.status()["state"], guest.fill()) == ("revoked", None)


def journal(slot):
    return slot.record()["driver_internal_info"].get("lostwax_journal")


def wait_until_at_rest(slot, state):
    def is_at_rest():
        record = slot.record()
        return (record["provision_state"], record["reservation"]) == (state, None)

    wait.until(lambda: not journal(slot) and is_at_rest(), f"{slot.name}: {state}", BOOT_TIMEOUT)
