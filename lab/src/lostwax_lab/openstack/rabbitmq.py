"""RabbitMQ, from Debian's packages. They are unpacked, since installing them starts a daemon."""

import os
import re
import shutil
import socket
from pathlib import Path

from lostwax_lab import network
from lostwax_lab.guests import bootstrap
from lostwax_lab.openstack import cache
from lostwax_lab.rack.site import Site

SERVICE = "rabbitmq"
PORT = 5672
URL = f"rabbit://guest:guest@{network.LOOPBACK}:{PORT}/"

_SETTINGS = f"""\
listeners.tcp.default = {network.LOOPBACK}:{PORT}
distribution.listener.interface = {network.LOOPBACK}
collect_statistics_interval = 600000
"""


def install() -> None:
    folder = cache.folder(SERVICE)

    def unpack() -> None:
        tree = folder / "tree"
        bootstrap.extract(["rabbitmq-server"], tree)
        for name in ("erlang", "rabbitmq"):
            (tree / "usr/lib" / name).rename(folder / name)
        shutil.rmtree(tree)
        # Debian has fixed the folder that these scripts otherwise take from the environment.
        for script in folder.glob("erlang/**/bin/erl"):
            text = re.sub(
                r"ROOTDIR=.*/usr/lib/erlang.*", "ROOTDIR=$ERL_ROOTDIR", script.read_text()
            )
            script.write_text(text)

    cache.ensure(SERVICE, [bootstrap.SUITE], "Unpacking RabbitMQ from Debian's packages", unpack)


def start(lab: Site, home: Path) -> None:
    installed = cache.folder(SERVICE)
    home.mkdir()
    (home / "rabbitmq.conf").write_text(_SETTINGS)
    environment = {
        "HOME": home,
        "LC_ALL": "C.UTF-8",
        "PATH": os.pathsep.join([str(installed / "erlang/bin"), *os.get_exec_path()]),
        "ERL_ROOTDIR": installed / "erlang",
        "ERL_EPMD_ADDRESS": network.LOOPBACK,
        "RABBITMQ_NODENAME": "rabbit@localhost",
        # One scheduler, bound to no CPU, which sleeps when it has no work.
        "RABBITMQ_SERVER_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        "RABBITMQ_CONFIG_FILE": home / "rabbitmq.conf",
        # None of these files exists, and so those of a RabbitMQ on the host are not read.
        "RABBITMQ_CONFIG_FILES": home / "conf.d",
        "RABBITMQ_CONF_ENV_FILE": home / "rabbitmq-env.conf",
        "RABBITMQ_ADVANCED_CONFIG_FILE": home / "advanced.config",
        "RABBITMQ_ENABLED_PLUGINS_FILE": home / "enabled_plugins",
        "RABBITMQ_MNESIA_BASE": home,
        "RABBITMQ_LOG_BASE": home,
        "RABBITMQ_LOGS": "-",
    }
    server = installed / "rabbitmq/bin/rabbitmq-server"
    lab.add_service(SERVICE, [server], {name: str(value) for name, value in environment.items()})


def answers() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((network.LOOPBACK, PORT)) == 0
