import pytest

from lostwax_ironic import verdict
from lostwax_ironic.client import Deployment, Hypervisor


@pytest.mark.parametrize(
    ("deployment", "elapsed", "expected"),
    [
        (Deployment("d", "new"), 900, verdict.Pending()),
        (Deployment("d", "new", wrong_key_attempts=3), 10, verdict.Pending()),
        (Deployment("d", "new", hypervisor=Hypervisor("preparing")), 901, verdict.Pending()),
        # The service was restarted, and has had no report since.
        (Deployment("d", "streaming"), 901, verdict.Pending()),
        # A small image is copied before its boot loader is through.
        (Deployment("d", "complete", True, hypervisor=Hypervisor("loader")), 5, verdict.Pending()),
        (Deployment("d", "complete", True, hypervisor=Hypervisor("left")), 5, verdict.Done()),
        (Deployment("d", "streaming", hypervisor=Hypervisor("os")), 9999, verdict.Done()),
    ],
)
def test_boots_that_have_not_failed(deployment, elapsed, expected):
    assert verdict.of_boot(deployment, elapsed) == expected


@pytest.mark.parametrize(
    ("deployment", "elapsed", "words"),
    [
        (Deployment("d", "new", error="no AMD-V"), 0, ["no AMD-V"]),
        (Deployment("d", "streaming", error="panic", hypervisor=Hypervisor("os")), 0, ["panic"]),
        (Deployment("d", "revoked", hypervisor=Hypervisor("os")), 0, ["revoked"]),
        (Deployment("d", "new"), 901, ["never heard", "900 s", "192.0.2.1:7470", "console"]),
        (Deployment("d", "new", wrong_key_attempts=3), 901, ["never heard", "3 ", "wrong key"]),
        (Deployment("d", "streaming"), 1801, ["boot_timeout"]),
        (
            Deployment("d", "streaming", hypervisor=Hypervisor("loader", 7.2, "disk")),
            1801,
            ["boot_timeout", "boot loader", "waiting for the disk", "7 s ago"],
        ),
    ],
)
def test_a_failed_boot_names_its_cause(deployment, elapsed, words):
    reason = verdict.of_boot(deployment, elapsed).reason
    assert [word for word in words if word not in reason] == []


def test_silence_alone_does_not_blame_the_key():
    assert "key" not in verdict.of_boot(Deployment("d", "new"), 901).reason


def test_a_hypervisor_that_stayed_has_booted_its_guest():
    deployment = Deployment("d", "revoked", completed=True, hypervisor=Hypervisor("stayed"))
    assert verdict.of_boot(deployment, 0) == verdict.Done()
