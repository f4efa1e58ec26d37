"""Looking at a node's boot media, and giving it others."""

import re

from lostwax_lab import network
from lostwax_lab.clients.http import Client


def fetch(path):
    return Client("The file server", network.FILES_PORT).request("GET", path).content


def read(node):
    return fetch(node.bmc.media()["Image"].removeprefix(network.rack_url(network.FILES_PORT)))


def published(node):
    """The files that the driver has put on the web server for the node."""
    return list(node.lab.state.http_root.glob(f"lostwax/{node.spec.uuid}-*"))


def key(instance):
    """From an ISO or an iPXE script."""
    content = b"".join(path.read_bytes() for path in published(instance.node))
    return re.search(rb"deployment ?= ?%b\skey ?= ?(\S+)" % instance.id.encode(), content)[1]


def config(node):
    """The text of LOSTWAX.CFG."""
    return re.search(rb"version = 1\ndeployment = [^\0]+", read(node))[0].decode()


def swap(node, content):
    iso = node.lab.state.run / f"{node.name}.iso"
    iso.write_bytes(content)
    if node.bmc.media()["Inserted"]:
        node.bmc.eject()
    node.bmc.insert(node.lab.publish(iso, iso.name))
