import subprocess

import pytest

from lostwax_lab.machine import erratum

# Debian's own, for whose code the patches are.
QEMU = ["/usr/bin/qemu-system-x86_64", "-machine", "none", "-display", "none", "-qmp", "stdio"]


@pytest.fixture
def qemu():
    with subprocess.Popen(QEMU, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            if b"1:7.2+dfsg" not in process.stdout.readline():
                pytest.skip("THE PATCHES ARE NOT CHECKED: this is not Debian 12's QEMU")
            yield process
        finally:
            process.kill()


def test_code_is_patched_only_where_it_is_as_expected(qemu, caplog):
    erratum.mend(qemu.pid)
    assert caplog.messages == []
    erratum.mend(qemu.pid)
    (warning,) = caplog.messages
    assert "may distrust its TSC: cpu_get_ticks has other code" in warning
