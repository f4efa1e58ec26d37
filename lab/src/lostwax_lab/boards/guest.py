"""An image deployed to a board or a VM."""

from typing import Self

from lostwax_lab import standalone, wait
from lostwax_lab.boards.slot import Slot
from lostwax_lab.clients.http import Json
from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT, COPY_TIMEOUT, Guest


class SlotGuest(Guest[Slot]):
    """`deploy` goes through Ironic."""

    def fill(self) -> Json | None:
        """The volume's Redfish operation, until it is whole."""
        api = self.node.bmc
        operations: list[Json] = api.get(str(api.volume()))["Operations"]
        return operations[0] if operations else None

    def wait_until_whole(self, timeout: float = COPY_TIMEOUT) -> None:
        def whole() -> bool:
            self.raise_if_failed()
            return not self.fill()

        wait.until(whole, f"the volume of {self.node.name} to be filled", timeout)


class DirectGuest(SlotGuest):
    """One that is made with the APIs of the image service and the base alone."""

    @classmethod
    def create(
        cls, slot: Slot, image: Image, tables_quota: int | None = None, **fields: object
    ) -> Self:
        """Give an empty slot a volume, power it on, and return. `fields` join the deployment's."""
        lab = slot.lab
        guest = cls(slot, slot.console.from_now(), image.user)
        name = standalone.import_image(lab, image)
        guest._id = standalone.create_deployment(slot, name, **fields)
        slot.bmc.create_volume(standalone.boot_config(lab, guest._id, mac=slot.spec.mac))
        if tables_quota:
            slot.bmc.set_tables(tables_quota)
        slot.bmc.reset("On")
        return guest

    def raise_if_failed(self) -> Json:
        return standalone.sound_status(self)

    def wait_until_active(self) -> None:
        def booting() -> bool:
            status = self.raise_if_failed()
            return bool(status["completed"] or (status["hypervisor"] or {}).get("stage") == "os")

        wait.until(booting, f"the OS of {self.node.name} to find its disk", BOOT_TIMEOUT)
