"""What a resident hypervisor and a fence cost a cluster, and how many copies its image takes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from lostwax_lab import cluster, host, network
from lostwax_lab.bench.cluster import report
from lostwax_lab.bench.cluster.report import Samples
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError
from lostwax_lab.image import Image
from lostwax_lab.instance import Instance
from lostwax_lab.lab import Lab
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.migration.resident import wait_until_resident
from lostwax_lab.network import MANAGEMENT, TENANT
from lostwax_lab.standalone import import_image

ROUNDS = 20
_NODES = 4
_TURN_MS = 400
_STREAM_ROUNDS = 3
_STREAM_MIB = 24
_PORT = 5001
_SERVE = f"nc -ll -p {_PORT} -e cat /dev/zero > /dev/null 2>&1 &"
_TAKE = "dd bs=1M iflag=fullblock of=/dev/null count={0} 2>&1 | grep -q '^{0}+0 records in'"
_CLOCK = "cut -d ' ' -f 1 /proc/uptime"
# The first mebibyte has TCP's start, and the burst that the link allows.
_TIME_STREAM = "; ".join([_TAKE.format(1), _CLOCK, _TAKE.format(_STREAM_MIB), _CLOCK])

Pairs = dict[str, Sequence[Instance]]


@contextmanager
def _counting(counts: list[int]) -> Iterator[None]:
    """Add what the rack sends on the management network meanwhile. Multicast leaves it once."""
    before = network.sent_bytes(MANAGEMENT.name)
    yield
    counts.append(network.sent_bytes(MANAGEMENT.name) - before)


def _settled(members: list[Instance]) -> list[Instance]:
    for member in members:
        wait_until_resident(member)
    return members


def _boot_natively(members: Sequence[Instance]) -> None:
    for member in members:
        member.node.lab.ironic.set_field(member.node.name, "instance_info/lostwax_policy", "vanish")
    for member in members:
        member.wait_until_left()
        member.reboot()


def _deploy(lab: Lab, image: Image, counts: list[int], say: Callable[[str], None]) -> Pairs:
    hardware = replace(cluster.HARDWARE, disk_bytes=image.virtual_bytes + 64 * MIB)
    for number in range(_NODES + 2):
        cluster.vouch(lab.add_node(f"node-{number}", hardware, **cluster.NODE_FIELDS))
    name = import_image(lab, image)
    # With segmentation offload, the counter would have one header for a run of datagrams.
    host.run("ip", "link", "set", MANAGEMENT.name, "gso_max_segs", "1")
    say("Deploying one node alone.")
    with _counting(counts):
        _settled(cluster.create(lab, "fenced", 1, name))
    say(f"Deploying {_NODES} nodes together.")
    with _counting(counts):
        plain = _settled(
            cluster.create(lab, "plain", _NODES, name, "--no-fence", "--policy=resident")
        )
    say("Adding a second fenced node, and booting two of the others with no hypervisor.")
    pairs: Pairs = {"native": plain[:2], "resident": plain[2:]}
    pairs["fenced"] = cluster.resize(lab, "fenced", 2)
    _boot_natively(pairs["native"])
    _settled(list(pairs["fenced"]))
    for side, pair in pairs.items():
        for member in pair:
            member.wait_for_ssh()
            if any(member.node.virtualized()) == (side == "native"):
                raise LabError(f"By its emulator, {member.node.name} is not {side}.")
    return pairs


def _in_turns(rounds: int, sides: Sequence[str], measure: Callable[[str], float]) -> Samples:
    """Each of the sides has a native turn before it and after it."""
    samples = [("native", measure("native"))]
    for _ in range(rounds):
        for side in sides:
            samples += [(side, measure(side)), ("native", measure("native"))]
    return samples


def _latencies(pairs: Pairs, rounds: int) -> Samples:
    with ExitStack() as stack:
        jobs = {side: stack.enter_context(cluster.mpi_job(pair)) for side, pair in pairs.items()}
        for job in jobs.values():
            job.latency(_TURN_MS)  # The emulator has yet to translate its code.
        return _in_turns(rounds, ("resident", "fenced"), lambda side: jobs[side].latency(_TURN_MS))


def _throughputs(pairs: Pairs) -> Samples:
    def megabits_per_second(side: str) -> float:
        sender, receiver = pairs[side]
        timed = receiver.run(f"nc {sender.address} {_PORT} | {{ {_TIME_STREAM}; }}")
        began, ended = map(float, timed.split())
        return _STREAM_MIB * MIB * 8e-6 / (ended - began)

    for side in ("native", "fenced"):
        pairs[side][0].run(_SERVE)
        for member in pairs[side]:
            network.shape(TENANT.port(member.node.spec.slot), report.SLOW_LINK)
    return _in_turns(_STREAM_ROUNDS, ("fenced",), megabits_per_second)


def run(lab: Lab, image: Image, rounds: int, say: Callable[[str], None]) -> Json:
    counts: list[int] = []
    pairs = _deploy(lab, image, counts, say)
    say("Timing the allreduce.")
    latencies = _latencies(pairs, rounds)
    say("Timing a TCP stream.")
    return report.summarize(latencies, _throughputs(pairs), *counts)
