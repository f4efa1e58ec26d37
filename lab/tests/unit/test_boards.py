import io
import tomllib

import pytest

from lostwax_lab.boards import setup
from lostwax_lab.boards.recorder import Transcript
from lostwax_lab.boards.spec import BaseSpec, Equipment
from lostwax_lab.paths import StateDir
from lostwax_lab.switch import fabric


def test_a_base_is_found_again_and_the_next_gets_another_port(tmp_path):
    state = StateDir(tmp_path / 'a "läb" \\ 𝄞')
    equipment = Equipment(boards=1, vms=1, targets=("nbd://127.0.0.1/",))
    base = BaseSpec.plan(state, "base", equipment, [3, 5])
    setup.write(base)
    base.save()
    assert BaseSpec.load_all(state) == [base]
    assert BaseSpec.plan(state, "next", Equipment(), [0]).port != base.port

    board, vm = tomllib.loads(base.config.read_text())["slot"]
    assert (board["tap"], board["card"]) == ("tenant3", str(base.card_socket(base.slots[0])))
    assert (vm["name"], vm["mac"], vm["vm"]["kvm"]) == ("vm-0", "52:54:00:4e:00:0f", False)


@pytest.mark.parametrize(
    ("scrollback", "logged"),
    [
        (b"boot login:", b"boot login:"),
        (b"boot login: root", b"boot login: root"),
        (b"bo", b"boot login:bo"),
    ],
)
def test_a_console_log_gets_what_is_new_in_the_scrollback(scrollback, logged):
    log = io.BytesIO()
    transcript = Transcript(log)
    transcript.resume(b"boot")
    transcript.add(b" login:")
    transcript.resume(scrollback)
    assert log.getvalue() == logged


def test_a_link_must_name_the_base_that_has_the_port(monkeypatch):
    links = {"tenant0": {"ifname": "tenant0"}, "tenant1": {"ifname": "tenant1", "ifalias": "base"}}
    monkeypatch.setattr(fabric, "_links", lambda: links)
    assert fabric.port_of(fabric.link_to("tenant0")) == "tenant0"
    assert fabric.port_of({"switch_info": "base", "port_id": "tenant1"}) == "tenant1"
    assert fabric.port_of({"switch_info": "base", "port_id": "tenant0"}) is None
    assert fabric.port_of({"switch_info": "other", "port_id": "tenant1"}) is None
    assert fabric.port_of(fabric.link_to("tenant1")) is None
