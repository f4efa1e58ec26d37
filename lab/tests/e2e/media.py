"""Looking at a node's boot media, and giving it others."""

import re

from lostwax_lab.clients.http import Client
from lostwax_lab.rack import network


def read(node):
    path = node.bmc.media()["Image"].removeprefix(network.url(network.FILES_PORT))
    return Client("The file server", network.FILES_PORT).request("GET", path).content


def config(node):
    """The text of LOSTWAX.CFG."""
    return re.search(rb"version = 1\ndeployment = [^\0]+", read(node))[0].decode()


def swap(node, content):
    iso = node.lab.state.run / f"{node.name}.iso"
    iso.write_bytes(content)
    if node.bmc.media()["Inserted"]:
        node.bmc.eject()
    node.bmc.insert(node.lab.publish(iso, iso.name))
