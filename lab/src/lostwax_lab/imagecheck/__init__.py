"""Finds, without booting it, what would keep an image from working on other hardware."""

from pathlib import Path

from lostwax_lab.imagecheck import boot, identity, system
from lostwax_lab.imagecheck.disk import opened
from lostwax_lab.imagecheck.report import NotCheckedError, Report, Status, Verdict

__all__ = ["Report", "Status", "Verdict", "check"]

# Each with what a finding means for the image.
_RULES = (
    ("esp", boot.esp, Status.FAILED),
    ("fallback-loader", boot.fallback_loader, Status.FAILED),
    ("signed-loader", boot.signed_loader, Status.WARNING),
    ("initramfs", system.drivers, Status.FAILED),
    ("fstab", system.fstab, Status.FAILED),
    ("kernel-root", system.kernel_root, Status.FAILED),
    ("machine-id", identity.machine_id, Status.FAILED),
    ("host-keys", identity.host_keys, Status.FAILED),
    ("network", identity.network, Status.WARNING),
    ("passwords", identity.passwords, Status.WARNING),
)


def check(image: Path) -> Report:
    verdicts = []
    with opened(image) as disk:
        for name, rule, severity in _RULES:
            try:
                findings = tuple(rule(disk))
            except NotCheckedError as reason:
                verdicts.append(Verdict(name, Status.SKIPPED, reason=str(reason)))
            else:
                verdicts.append(Verdict(name, severity if findings else Status.PASSED, findings))
        return Report(tuple(verdicts), disk.has_root, identity.default_user(disk))
