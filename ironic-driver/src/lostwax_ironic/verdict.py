"""Judge, from what the image service shows, how a node's deployment is going."""

from dataclasses import dataclass

from lostwax_ironic import images
from lostwax_ironic.client import Deployment, Image
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import ImportFailed

_WHERE_IT_STOPPED = {
    "preparing": "The hypervisor did not get as far as the image's boot loader",
    "loader": "The image's boot loader did not start an operating system",
}


@dataclass(frozen=True)
class Pending:
    """Look again later."""


@dataclass(frozen=True)
class Done:
    """The wait is over."""


@dataclass(frozen=True)
class Repeat:
    """The step must run again."""


@dataclass(frozen=True)
class Failed:
    """The wait is over, and ``reason`` is for the node's ``last_error``."""

    reason: str


@dataclass(frozen=True)
class Unfit(Failed):
    """No disk was touched, and an agent may do better. ``lasting`` blames the hardware."""

    lasting: bool = False


Verdict = Pending | Done | Repeat | Failed


def of_import(image: Image | None, elapsed: float) -> Verdict:
    """Judge an import that began ``elapsed`` seconds ago. A restart of the service loses it."""
    try:
        if image and images.is_ready(image):
            return Done()
    except ImportFailed as error:
        return Failed(str(error))
    limit = CONF.lostwax.import_timeout
    if elapsed <= limit:
        return Pending() if image else Repeat()
    return Failed(
        f"The image service did not import the image within {limit} s ([lostwax]import_timeout). "
        "It does not stop trying: deploy again when it lists the image as ready."
    )


def of_boot(deployment: Deployment, elapsed: float) -> Verdict:
    """Judge a node that was powered on ``elapsed`` seconds ago."""
    report = deployment.hypervisor
    if problem := _problem(deployment):
        is_refused = deployment.error_kind == "unsupported" and deployment.state == "new"
        return Unfit(problem, lasting=True) if is_refused else Failed(problem)
    if report and report.stage in ("os", "left", "stayed", "resident"):
        return Done()
    heard = is_heard(deployment)
    if not heard and elapsed > min(CONF.lostwax.contact_timeout, CONF.lostwax.boot_timeout):
        # A NIC that neither we nor the firmware can drive shows only in this way.
        return Unfit(_never_heard(deployment))
    if elapsed > CONF.lostwax.boot_timeout:
        return Failed(_never_booted(deployment))
    return Pending()


def is_heard(deployment: Deployment) -> bool:
    """Tell whether the node has started its hypervisor."""
    # A restarted service has no report until the next one comes, but remembers the state.
    return deployment.hypervisor is not None or deployment.state != "new"


def of_copy(deployment: Deployment) -> Verdict:
    """Judge the copy behind a running instance. It has no time limit."""
    if deployment.completed:
        return Done()
    problem = _problem(deployment)
    if problem and deployment.state != "revoked":
        problem += ". The copy resumes when the node is rebooted."
    return Failed(problem) if problem else Pending()


def of_departure(deployment: Deployment) -> str | None:
    """Return what has gone wrong with the hypervisor of a whole disk, if anything."""
    problem = _problem(deployment)
    return problem and f"{problem}. The disk is whole: reboot the node."


def _problem(deployment: Deployment) -> str | None:
    if deployment.state == "revoked" and not deployment.completed:
        return (
            f"Deployment {deployment.id} was revoked in the image service before the disk was "
            "filled. Deploy or rebuild the node again."
        )
    return deployment.error and f"The hypervisor stopped: {deployment.error}"


def _never_heard(deployment: Deployment) -> str:
    limit = min(CONF.lostwax.contact_timeout, CONF.lostwax.boot_timeout)
    summary = (
        f"The image service never heard from the hypervisor within {limit} s of power-on "
        "([lostwax]contact_timeout)."
    )
    if attempts := deployment.wrong_key_attempts:
        return (
            f"{summary} It refused {attempts} attempt(s) with a wrong key: the boot media are "
            "damaged or not this deployment's. Check the BMC's virtual media, and deploy again."
        )
    return (
        f"{summary} The node's console says why. Check that the node boots its media by UEFI, "
        "that Secure Boot is off or trusts lostwax.efi, and that its management NIC is supported "
        f"and reaches {CONF.lostwax.wire_address} by UDP."
    )


def _never_booted(deployment: Deployment) -> str:
    limit = f"{CONF.lostwax.boot_timeout} s of power-on ([lostwax]boot_timeout)"
    sentences = [f"The operating system did not start within {limit}"]
    if report := deployment.hypervisor:
        sentences.append(_WHERE_IT_STOPPED.get(report.stage, f"The stage is {report.stage}"))
        if report.stall:
            sentences.append(f"The hypervisor is waiting for the {report.stall}")
        sentences.append(f"The last report came {report.seconds_since_heard:.0f} s ago")
    return ". ".join([*sentences, "See the node's console."])
