"""Build, check, boot and publish: an image goes on to each step only if it passed the last."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lostwax_lab import host, imagecheck
from lostwax_lab.errors import LabError
from lostwax_lab.image import Image
from lostwax_lab.pipeline import boots, packer
from lostwax_lab.pipeline.publish import Destination
from lostwax_lab.pipeline.results import Results

CHECKSUMS = "SHA256SUMS"
PACKAGES = "packages.txt"
PROFILE = "boot-profile.json"
JUNIT = "junit.xml"


@dataclass(frozen=True)
class Plan:
    name: str
    output: Path
    source: packer.Build | Path
    """How to build the image, or a finished one."""
    targets: tuple[str, ...] = boots.USUAL_TARGETS
    user: str | None = None
    boot_timeout: int = 600
    destinations: tuple[Destination, ...] = ()
    allow_unread: bool = False
    """No boot would find a host key or a machine id that the check could not."""


def run(plan: Plan, say: Callable[[str], None]) -> Results:
    """What fails before the build raises an error. All else is in the results."""
    host.check()
    for destination in plan.destinations:
        destination.check(plan.name, is_new=isinstance(plan.source, packer.Build))
    _claim(plan.output)
    results = Results(plan.name, plan.output / JUNIT, say)
    try:
        _run(plan, results, say)
    finally:
        results.write()
    return results


def _claim(output: Path) -> None:
    """An earlier run's word must not vouch for this run's image."""
    output.mkdir(parents=True, exist_ok=True)
    if any(output.iterdir()) and not Results.is_ours(output / JUNIT):
        raise LabError(f"{output} holds other files. Give --output a new or empty folder.")
    for name in (CHECKSUMS, PACKAGES, PROFILE):
        (output / name).unlink(missing_ok=True)


def _run(plan: Plan, results: Results, say: Callable[[str], None]) -> None:
    path = plan.source
    if isinstance(path, packer.Build):
        with results.step("build", "packer"):
            path = packer.build(path, plan.name, plan.output, say)
    if not isinstance(path, Path):
        return

    with results.step("check", "read"):
        report = imagecheck.check(path)
        image = Image.read(path, plan.user or report.user or "root")
    if not results.passed:
        return
    results.add_verdicts(report.verdicts)
    if results.passed and not (report.has_root or plan.allow_unread):
        with results.step("check", "root"):
            raise LabError(
                "The root could not be read. To go on all the same, give --allow-unread."
            )
    if not results.passed:
        return

    booted = boots.run(image, plan.targets, plan.boot_timeout, plan.output, results)
    if not results.passed:
        return
    if booted.packages:
        (plan.output / PACKAGES).write_text(booted.packages + "\n")
    if booted.profile:
        (plan.output / PROFILE).write_text(json.dumps(booted.profile) + "\n")
    (plan.output / CHECKSUMS).write_text(f"{image.sha256}  {path.name}\n")

    if not plan.destinations:
        results.skip("publish", "image-service", "No --images-url was given.")
    for destination in plan.destinations:
        if results.passed:
            with results.step("publish", destination.label):
                say(destination.publish(plan.name, image, booted.profile))
