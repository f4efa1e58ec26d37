"""What a user of the `openstack` command, and a listener for notifications, see of a node."""

import json
import subprocess
import sys
from pathlib import Path

NOTIFICATION = "oslo.messaging.notification.baremetal.node.lostwax_status"


def run(node, *words, then=(), exits=0):
    """Run a command whose last arguments are the node and `then`."""
    lab = [Path(sys.executable).with_name("lostwax-lab"), "exec", "--state", node.lab.state.root]
    done = subprocess.run(
        [*lab, "--", "openstack", *words, node.name, *then],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == exits, done.stdout + done.stderr
    return done


def status(node, *options, exits=0):
    """The node's row, and what went to standard error."""
    done = run(node, "lostwax", "status", "--json", *options, exits=exits)
    (row,) = json.loads(done.stdout)
    return row, done.stderr


def shown_state(node):
    return node.record()["properties"]["lostwax_status"]["state"]


def notified(node):
    """The statuses that the lab's Ironic has given to oslo.messaging's log driver."""
    lines = (node.lab.state.logs / "ironic.log").read_text().splitlines()
    # oslo.log ends an error's line with the exception that is being handled.
    decode = json.JSONDecoder().raw_decode
    messages = [decode(line, line.index("{"))[0] for line in lines if NOTIFICATION in line]
    payloads = [message["payload"]["ironic_object.data"] for message in messages]
    return [payload["status"] for payload in payloads if payload["uuid"] == node.spec.uuid]
