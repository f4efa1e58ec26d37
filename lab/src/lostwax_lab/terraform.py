"""The real Terraform or OpenTofu, with the provider that `make provider` has built."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lostwax_lab import network, paths
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import HostError, TerraformError
from lostwax_lab.paths import StateDir

TERRAFORM = "terraform/bin/terraform"
TOFU = "opentofu/bin/tofu"
_FOREIGN = ("OS_", "TF_", "LOSTWAX_IMAGES_", "XDG_")
_TIMEOUT = 1800


def mirror() -> Path:
    return paths.build_dir() / "terraform-mirror"


def examples() -> Path:
    return paths.checkout() / "terraform-provider" / "examples"


def check() -> None:
    if not (mirror().exists() and (paths.build_dir() / TERRAFORM).exists()):
        raise HostError("Terraform or its provider is missing. Run: make provider")


def lab_login(state: StateDir) -> dict[str, str]:
    """For a lab without Keystone."""
    return {
        "OS_AUTH_TYPE": "none",
        "OS_ENDPOINT": network.url(network.IRONIC_PORT),
        "LOSTWAX_IMAGES_URL": network.url(network.IMAGES_PORT),
        "LOSTWAX_IMAGES_TOKEN_FILE": str(state.token),
    }


class Workspace:
    """A folder with its own state, which is also its user's home."""

    def __init__(self, folder: Path, login: Mapping[str, str], program: str = TERRAFORM) -> None:
        check()
        self.folder = folder
        self._program = paths.build_dir() / program
        kept = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
        quiet = {"CHECKPOINT_DISABLE": "1", "TF_IN_AUTOMATION": "1", "TF_INPUT": "0"}
        self.environment = {**kept, **quiet, "HOME": str(folder), "no_proxy": "*", **login}
        self.plugins = folder / ".terraform.d" / "plugins"
        shutil.copytree(mirror(), self.plugins, copy_function=os.symlink)
        (folder / "provider.tf").write_text((examples() / "provider" / "provider.tf").read_text())

    def write(self, configuration: str, name: str = "main.tf") -> None:
        (self.folder / name).write_text(configuration)

    def set_variables(self, **values: object) -> None:
        self.write(json.dumps(values, default=str), "terraform.tfvars.json")

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        """In a process group of its own, as under a shell."""
        if arguments[0] != "init" and not (self.folder / ".terraform").exists():
            self.run("init")
        return subprocess.Popen(
            [self._program, *arguments],
            cwd=self.folder,
            env=self.environment | {"TF_CLI_ARGS": "-no-color"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )

    def attempt(self, *arguments: str) -> tuple[int, str]:
        """The exit status, and all that was printed."""
        process = self.start(*arguments)
        try:
            said = process.communicate(timeout=_TIMEOUT)[0]
        finally:
            process.kill()
        return process.returncode, said

    def run(self, *arguments: str) -> str:
        status, said = self.attempt(*arguments)
        if status:
            said = said[max(said.find("Error: "), 0) :]
            raise TerraformError(f"`{self._program.name} {' '.join(arguments)}` failed:\n{said}")
        return said

    def apply(self, *options: str) -> str:
        return self.run("apply", "-auto-approve", *options)

    def destroy(self, *options: str) -> str:
        """One at a time: on SQLite, of two undeploys at once Ironic can leave one `deleting`."""
        return self.run("destroy", "-auto-approve", "-parallelism=1", *options)

    def plan(self, *options: str) -> dict[str, str]:
        """What would be done to each resource that is not left alone, such as `replace`."""
        events = map(json.loads, self.run("plan", "-json", *options).splitlines())
        changes = [event["change"] for event in events if event["type"] == "planned_change"]
        return {change["resource"]["addr"]: change["action"] for change in changes}

    def stored(self) -> str:
        file = self.folder / "terraform.tfstate"
        return file.read_text() if file.exists() else ""

    def state(self) -> dict[str, Json]:
        """Each object's attributes by its address. One that is tainted has that as its `status`."""
        found = {}
        for resource in json.loads(self.stored() or "{}").get("resources", []):
            address = "data." * (resource["mode"] == "data") + "{type}.{name}".format(**resource)
            for each in resource["instances"]:
                index = f"[{json.dumps(each['index_key'])}]" if "index_key" in each else ""
                found[address + index] = each["attributes"] | {"status": each.get("status")}
        return found

    def output(self, name: str) -> Any:
        return json.loads(self.stored())["outputs"][name]["value"]
