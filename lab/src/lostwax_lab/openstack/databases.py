"""The services' databases. They are migrated once, and each lab starts from a copy."""

import shutil
from collections.abc import Sequence

from lostwax_lab import host, wait
from lostwax_lab.openstack import cache, rabbitmq, venv
from lostwax_lab.openstack.projects import Project
from lostwax_lab.rack import mariadb
from lostwax_lab.rack.site import Site

_NAME = "databases"
_STOP_TIMEOUT = 300


def start(lab: Site, projects: Sequence[Project]) -> None:
    """Run MariaDB with the tables of these projects, whose settings have been written."""
    data = lab.state.run / mariadb.SERVICE
    steps = [step for project in projects for step in project.migrations()]

    def migrate() -> None:
        mariadb.start(lab, *(name for project in projects for name in project.databases))
        for program, *arguments in steps:
            cache.run(venv.program(program), *arguments, cwd=lab.state.run)
        mariadb.execute("SHUTDOWN")
        wait.until(lambda: not lab.services()[mariadb.SERVICE], "MariaDB to stop", _STOP_TIMEOUT)
        lab.remove_service(mariadb.SERVICE)
        shutil.copytree(data, cache.folder(_NAME), dirs_exist_ok=True)

    # Nova keeps both URLs in its tables.
    urls = (mariadb.url("nova"), rabbitmq.URL)
    inputs = (venv.recipe(), host.run("mariadbd", "--version"), repr(steps), *urls)
    cache.ensure(_NAME, inputs, "Making OpenStack's databases", migrate)
    if not data.exists():
        shutil.copytree(cache.folder(_NAME), data)
    mariadb.start(lab)
