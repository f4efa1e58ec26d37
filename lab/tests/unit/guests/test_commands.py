import pytest

from lostwax_lab.guests.commands import GuestBuildError, run


def test_a_failure_quotes_the_programs_last_words():
    with pytest.raises(GuestBuildError, match="sh failed with status 3:\nno space left"):
        run("sh", "-c", "echo no space left >&2; exit 3")


def test_a_missing_program_names_the_cure():
    with pytest.raises(GuestBuildError, match="no-such-program is not installed; `make setup`"):
        run("no-such-program")


def test_programs_in_sbin_are_found_from_a_users_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert b"fdisk" in run("sgdisk", "--version")
