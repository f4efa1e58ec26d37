"""Many nodes and instances through the real Terraform and Ironic, on hardware that does nothing."""

import json
import re
import time
from collections.abc import Callable

from lostwax_lab import terraform
from lostwax_lab.clients.http import Json
from lostwax_lab.lab import Lab
from lostwax_lab.rack import ironic, mariadb
from lostwax_lab.terraform import Workspace

AT_MOST = {"failures": 0, "leaked": 0, "requests_per_instance": 3}

_NODES = """
resource "lostwax_node" "bench" {
  count          = var.size
  name           = "bench-${count.index}"
  driver         = "fake-hardware"
  resource_class = "bench"
  traits         = ["CUSTOM_BENCH"]
  port {
    mac        = format("02:00:00:00:%02x:%02x", floor(count.index / 256), count.index % 256)
    management = true
  }
}
"""
_INSTANCES = """
resource "lostwax_instance" "bench" {
  count          = var.size
  name           = "bench-${count.index}"
  resource_class = "bench"
  traits         = ["CUSTOM_BENCH"]
  image          = "debian"
  user_data      = "#cloud-config"
}
"""
_LOGGED_REQUEST = re.compile(rb" INFO ironic\.api .* - (?:GET|POST|PUT|PATCH|DELETE) /")


class _Run:
    def __init__(self, lab: Lab, count: int, say: Callable[[str], None]) -> None:
        self._lab = lab
        self._count = count
        self._say = say
        self.failures = 0
        self.seconds: dict[str, float] = {}
        self.requests: dict[str, int] = {}

    def workspace(self, name: str, configuration: str) -> Workspace:
        space = Workspace(self._lab.state.run / name, terraform.lab_login(self._lab.state))
        space.write(f'variable "size" {{ default = {self._count} }}\n{configuration}')
        space.run("init")
        return space

    def step(self, name: str, space: Workspace, *arguments: str) -> None:
        """Every error, warning and change that a plan still wants is a failure."""
        requests, began = self._requests(), time.monotonic()
        status, said = space.attempt(*arguments, "-json")
        self.seconds[name] = round(time.monotonic() - began, 1)
        self.requests[name] = self._requests() - requests
        bad = {"diagnostic", "planned_change"} if arguments[0] == "plan" else {"diagnostic"}
        events = [json.loads(line) for line in said.splitlines() if line.startswith("{")]
        failures = [event for event in events if event["type"] in bad]
        self.failures += max(len(failures), int(status != 0))
        self._say(f"{name}: {self.seconds[name]} s, {self.requests[name]} requests")
        for event in failures:
            self._say(f"{event['@message']} {event.get('diagnostic', {}).get('detail', '')}")

    def _requests(self) -> int:
        """By Ironic's own log."""
        return len(_LOGGED_REQUEST.findall(self._lab.state.log("ironic").read_bytes()))

    def listed(self, collection: str, query: str = "") -> list[Json]:
        return list(self._lab.ironic.get(f"/v1/{collection}{query}")[collection])


def _is_held(node: Json) -> bool:
    state = node["provision_state"]
    return state != "available" or bool(node["instance_uuid"] or node["instance_info"])


def _use_mariadb(lab: Lab) -> None:
    """On SQLite, a conductor that undeploys two nodes at once can leave one `deleting` for good."""
    mariadb.start(lab, "bench")
    with lab.service_stopped("ironic"):
        ironic.set_changes(lab.state, {"database": {"connection": mariadb.url("bench")}})
        ironic.configure(lab.state)
        ironic.create_schema(lab.state)


def run(lab: Lab, count: int, say: Callable[[str], None]) -> Json:
    _use_mariadb(lab)
    bench = _Run(lab, count, say)
    nodes, instances = bench.workspace("nodes", _NODES), bench.workspace("instances", _INSTANCES)
    bench.step("apply_nodes", nodes, "apply", "-auto-approve")
    bench.step("apply_instances", instances, "apply", "-auto-approve")
    active = len(bench.listed("nodes", "?provision_state=active"))
    bench.step("refresh_instances", instances, "plan")
    bench.step("refresh_nodes", nodes, "plan")
    bench.step("destroy_instances", instances, "destroy", "-auto-approve")
    held = sum(map(_is_held, bench.listed("nodes", "/detail")))
    bench.step("destroy_nodes", nodes, "destroy", "-auto-approve")
    left = sum(len(bench.listed(each)) for each in ("nodes", "ports", "allocations"))
    return {
        "count": count,
        "failures": max(bench.failures, count - active),
        "leaked": held + left,
        "requests_per_instance": round(bench.requests["refresh_instances"] / count, 2),
        "requests_per_node": round(bench.requests["refresh_nodes"] / count, 2),
        "seconds": bench.seconds,
        "requests": bench.requests,
    }


def describe(result: Json) -> str:
    lines = [f"{key}: {result[key]} (at most {most})" for key, most in AT_MOST.items()]
    lines += [f"{name}: {seconds} s" for name, seconds in result["seconds"].items()]
    return "\n".join([f"{result['count']} nodes and instances", *lines])
