"""The small guest's memory checker, run on the host."""

import subprocess

import pytest

from lostwax_lab.guests import small
from lostwax_lab.guests.commands import run

PAGE = 4096


@pytest.fixture
def checker(tmp_path):
    run("gcc", "-O2", "-Wall", "-Wextra", "-Werror", "-o", tmp_path / "memcheck", small.MEMCHECK)
    command = [tmp_path / "memcheck", tmp_path / "memory", "1", "2000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"pass 0\n"
        yield process
        process.kill()


def test_it_rewrites_every_page_and_ends_well(checker, tmp_path):
    before = (tmp_path / "memory").read_bytes()
    while (tmp_path / "memory").read_bytes()[-PAGE:] == before[-PAGE:]:
        assert checker.stdout.readline()
    checker.terminate()
    assert checker.stdout.read().endswith(b"whole\n")
    assert checker.wait() == 0


def test_stale_pages_fail_it(checker, tmp_path):
    stale = (tmp_path / "memory").read_bytes()
    while (tmp_path / "memory").read_bytes()[-PAGE:] == stale[-PAGE:]:
        assert checker.stdout.readline()
    with (tmp_path / "memory").open("r+b") as memory:
        memory.write(stale)
    assert checker.wait(timeout=60) == 1
    assert b"memcheck: page " in checker.stderr.read()
