"""Which of the driver's policy overrides the lab's Ironic has. It notices a change at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from lostwax_lab.openstack.cloud import Cloud

_ALWAYS = "lostwax.yaml"
_BEHIND_NOVA = "lostwax-nova.yaml"


def folder(cloud: Cloud) -> Path:
    return cloud.folder / "policy.d"


def install(cloud: Cloud) -> None:
    """Those that an operator of these services would."""
    folder(cloud).mkdir(exist_ok=True)
    for name in (_ALWAYS, _BEHIND_NOVA) if "nova" in cloud.services else (_ALWAYS,):
        (folder(cloud) / name).write_text((files("lostwax_ironic") / "policy.d" / name).read_text())


@contextmanager
def tenants_deploy(cloud: Cloud) -> Iterator[None]:
    """Let owners and lessees deploy through Ironic's own API, as in a cloud without Nova."""
    (folder(cloud) / _BEHIND_NOVA).unlink(missing_ok=True)
    try:
        yield
    finally:
        install(cloud)
