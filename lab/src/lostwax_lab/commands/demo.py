"""`demo`: the whole of Lostwax, for a newcomer to watch."""

import click
import rich.console

from lostwax_lab.commands.common import hint, output, state_option
from lostwax_lab.image import Image
from lostwax_lab.instance import COPY_TIMEOUT, Instance
from lostwax_lab.lab import Lab
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.node import Node
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace
from lostwax_lab.timeline import Timeline

NODE = "demo"
_UNDER_WAY = ("deploying", "wait call-back", "active")


@click.command(epilog="Example: lostwax-lab demo")
@state_option
@click.option("--again", is_flag=True, help="Erase the demo node's disk, and deploy anew.")
def demo(state: StateDir, again: bool) -> None:
    """Deploy stock Debian to a node with an empty disk, and show what happens.

    The lab stays up afterwards. Run again, the demo leaves a deployed node as it is.
    """
    out = output()
    image = Image.guest("debian")
    if namespace.is_running(state):
        lab = Lab(state)
    else:
        out.print("Starting the lab: Ironic, the image service and a Redfish BMC.")
        lab = Lab.start(state)

    node = lab.nodes().get(NODE)
    try:
        if node and not again and node.record()["provision_state"] in _UNDER_WAY:
            instance = _resume(node, out)
        else:
            if node:
                node.remove()
            instance = _deploy(lab, image, out)
        instance.wait_for_ssh()
    except BaseException as error:
        error.add_note(f"The lab is still up, with logs in {state.logs}")
        error.add_note(f"Stop it with: {hint(state, 'down')}")
        raise

    out.print("\nDebian is running on the node itself, from its own disk.\n")
    out.print(f"  Log in:          {hint(state, 'ssh', NODE)}")
    out.print(f"  See its console: {hint(state, 'console', NODE)}")
    out.print(f"  Watch it again:  {hint(state, 'demo', '--again')}")
    out.print(f"  Stop the lab:    {hint(state, 'down')}")


def _deploy(lab: Lab, image: Image, out: rich.console.Console) -> Instance:
    node = lab.add_node(NODE, Hardware())
    out.print(f"Asking Ironic to deploy Debian to a {Hardware.cpus}-CPU node with an empty disk.\n")
    instance = Instance.deploy(node, image)
    Timeline(instance, out, LOGIN_PROMPT).follow(COPY_TIMEOUT)
    return instance


def _resume(node: Node, out: rich.console.Console) -> Instance:
    instance = Instance(node)
    active = node.record()["provision_state"] == "active"
    if active and not node.bmc.powered():
        out.print("Powering the demo node on.")
        node.bmc.reset("On")
    if active and instance.has_left(instance.status()):
        out.print("The demo node is already deployed, and the hypervisor has left.")
    else:
        out.print("The demo node is being deployed. Times count from now.\n")
        Timeline(instance, out, LOGIN_PROMPT).follow(COPY_TIMEOUT)
    return instance
