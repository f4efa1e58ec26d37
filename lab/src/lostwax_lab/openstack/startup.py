"""Bringing a lab's OpenStack up: first outside the lab, then inside."""

import sys
from collections.abc import Callable, Collection

from lostwax_lab import wait
from lostwax_lab.openstack import databases, overrides, rabbitmq, venv
from lostwax_lab.openstack.cloud import Cloud, with_needs
from lostwax_lab.openstack.projects import PROJECTS, horizon
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import ironic
from lostwax_lab.rack.site import Site

_START_TIMEOUT = 900


class Startup:
    def __init__(
        self, state: StateDir, services: Collection[str], horizon_port: int | None
    ) -> None:
        """Install what is missing. This needs the host's network."""
        services = with_needs(services)
        self._door = horizon.listen(horizon_port) if "horizon" in services else None
        self.descriptors = [self._door.fileno()] if self._door else []
        """What the supervisor must inherit."""
        port = self._door.getsockname()[1] if self._door else None
        self.cloud = Cloud.plan(state, services, port)
        self._all = [project(self.cloud) for project in PROJECTS]
        self._chosen = [project for project in self._all if project.name in services]
        venv.ensure()
        for project in self._chosen:
            project.install()

    def configure(self) -> ironic.Settings:
        """Fill the empty run folder, and return what Ironic needs on top of the lab's settings."""
        self.cloud.save()
        overrides.install(self.cloud)
        # All of them, since the databases are migrated together.
        for project in self._all:
            project.configure()
        return ironic.merged(*(project.ironic_settings() for project in self._chosen))

    def run(self, lab: Site) -> None:
        """Start the services side by side, and furnish each when it answers."""
        if self._door:
            self._door.close()
        print(f"Starting {', '.join(self.cloud.services)}, which takes minutes", file=sys.stderr)
        has_queue = "nova" in self.cloud.services
        if has_queue:
            rabbitmq.start(lab, self.cloud.folder / rabbitmq.SERVICE)
        databases.start(lab, self._all)
        for project in self._chosen:
            project.start(lab, self.descriptors if isinstance(project, horizon.Horizon) else ())
        if has_queue:
            _wait_for(lab, rabbitmq.SERVICE, rabbitmq.answers)
        # Nova's daemons start while Glance takes in its image.
        for project in sorted(self._chosen, key=lambda project: project.name == "glance"):
            _wait_for(lab, project.name, project.answers)
            project.furnish(lab)


def _wait_for(lab: Site, service: str, answers: Callable[[], bool]) -> None:
    def answering() -> bool:
        lab.check_services()
        return answers()

    what = f"{service} to answer (see {lab.state.log(service)})"
    wait.until(answering, what, _START_TIMEOUT, interval=1)
