"""A board's flash: who can write which part, and what the next tenant finds."""

import pytest

from lostwax_lab import host
from lostwax_lab.errors import ApiError

from ..flash import CODE, program, unused_offset
from . import steps

pytestmark = pytest.mark.full

VARIABLE = "/sys/firmware/efi/efivars/Tenant-6c6f7374-7761-4078-8000-000000000000"
MOUNT = "modprobe efivarfs; mount -t efivarfs none /sys/firmware/efi/efivars"


def peek(guest, address):
    return int(guest.run(f"devmem {address} 8"), 16)


@pytest.fixture(scope="class")
def guest(bases, light):
    return steps.boot(bases("flash").boards[0], light)


class TestTheCode:
    def test_the_guest_cannot_write_it(self, guest):
        # The same commands do work on the last byte of the variables, which is spare.
        program(guest, CODE - 1, 0x5A)
        assert peek(guest, CODE - 1) == 0x5A
        address = CODE + unused_offset(host.FIRMWARE_CODE.read_bytes())
        program(guest, address, 0x5A)
        assert peek(guest, address) == 0xFF

    def test_a_signed_update_runs_from_the_next_boot(self, guest, tmp_path):
        board, code = guest.node, bytearray(host.FIRMWARE_CODE.read_bytes())
        mark = unused_offset(code)
        code[mark] = 0x42
        (tmp_path / "code.fd").write_bytes(code)
        board.base.sign_firmware(tmp_path / "code.fd", "1.1.0", tmp_path / "new.img")
        board.base.sign_firmware(host.FIRMWARE_CODE, "1.0.0", tmp_path / "old.img")

        board.bmc.update_firmware(tmp_path / "new.img")
        for refused in (host.FIRMWARE_CODE, tmp_path / "old.img"):
            with pytest.raises(ApiError) as refusal:
                board.bmc.update_firmware(refused)
            assert refusal.value.status == 400
        assert peek(guest, CODE + mark) == 0xFF

        steps.power_cycle(guest)
        assert board.bmc.firmware_version() == "1.1.0"
        assert peek(guest, CODE + mark) == 0x42


@pytest.mark.parametrize("kind", steps.KINDS)
def test_variables_and_volume_last_as_long_as_their_tenant(bases, light, kind):
    def traces(guest):
        variable = guest.run(f"{MOUNT}; ! test -e {VARIABLE} || tail -c +5 {VARIABLE}")
        disk = guest.run("dd if=/dev/vda bs=1M skip=512 count=1 status=none | tr -d '\\0'")
        return variable, disk

    (slot,) = bases(f"tenants-{kind}", **steps.KINDS[kind]).slots
    first = steps.boot(slot, light)
    # The attributes: non-volatile, and open to both boot and runtime services.
    first.run(rf"{MOUNT}; printf '\7\0\0\0secret' > {VARIABLE}; echo secret > /dev/ttyS0")
    first.run("printf secret | dd of=/dev/vda bs=1M seek=512 conv=fsync")
    steps.power_cycle(first)
    assert traces(first) == ("secret", "secret")

    file = steps.volume_file(slot)
    slot.clear()
    assert not file.exists()
    assert traces(steps.boot(slot, light)) == ("", "")
    with slot.bmc.serial_console() as console:
        assert b"secret" not in console.recv(60)
