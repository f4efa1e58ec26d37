"""Reading a node's console and registers."""

import pytest

from lostwax_lab.errors import WaitError
from lostwax_lab.machine.console import Console, plain
from lostwax_lab.node import virtualized_cpus


def test_terminal_controls_and_broken_text_do_not_reach_the_user():
    assert plain(b"\x1b[2J\x1b[=3h\x1b[0;1mlog\x1b[0min:\x07\r\n\xff") == "login:\n\ufffd"


def test_an_earlier_boot_does_not_satisfy_a_wait(tmp_path):
    log = tmp_path / "console.log"
    log.write_text("login:\n")
    console = Console(log).from_now()
    with log.open("a") as file:
        file.write("panic\n")
    console.wait_for("panic", timeout=0)
    with pytest.raises(WaitError, match=r"(?s)'login:'.*console\.log.*\| panic"):
        console.wait_for("login:", timeout=0)


def test_svme_is_read_for_each_cpu():
    dump = "CPU#0\r\nEFER=0000000000001d01\r\nCPU#1\r\nEFER=0000000000000d01\r\n"
    assert virtualized_cpus(dump) == [True, False]
