"""A board as a `lostwax_node`, and an instance on it."""

import json

import pytest

from lostwax_lab.boards.guest import SlotGuest
from lostwax_lab.instance import config_drive

from .steps import block, node_names, refusal, resource

pytestmark = pytest.mark.full


def board(slot, **port):
    spec = slot.base.spec
    user, password = spec.login
    bmc = block(
        "bmc",
        address=spec.url,
        system_id=slot.bmc.path,
        username=user,
        password=password,
        verify_ca=str(spec.certificate),
    )
    blocks = bmc + block("port", mac=slot.spec.mac, **port)
    return resource("node", blocks, name=slot.name, driver="lostwax-board")


def test_apply_gives_an_instance_on_a_board(lab, space, bases, small):
    base = bases("terraformed")
    (slot,) = base.slots
    space.write(board(slot, management=True))
    assert "a board has one NIC" in refusal(space, "plan")

    instance = resource(
        "instance",
        "  node = lostwax_node.it.id\n  image = lostwax_image.it.image_source",
        name="web",
        ssh_keys=[lab.state.ssh_key.with_suffix(".pub").read_text()],
        network_data=json.dumps(config_drive(slot, "web")["network_data"]),
        wait_for="bare_metal",
    )
    image = resource("image", name="for-boards", source=small.path, checksum=small.sha256)
    space.write(board(slot) + image + instance)
    assert "Warning" not in space.apply()
    web = space.state()["lostwax_instance.it"]
    assert (web["progress"], web["copy_state"]) == (100, "done")
    guest = SlotGuest(slot, user=small.user)
    guest.wait_for_ssh()
    assert guest.run("hostname") == "web"
    assert space.plan() == {}

    space.destroy()
    assert slot.name not in node_names(lab)
    assert (base.api.volumes(), slot.bmc.powered()) == ([], False)
