"""A report's columns. Tables show them with units, and the other formats as plain values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from cliff.columns import FormattableColumn

from lostwax_client.checked import printable
from lostwax_client.cluster_records import Cluster
from lostwax_client.fence import Fence
from lostwax_client.report import Report
from lostwax_client.transfer import Transfer

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def size(count: float) -> str:
    """Return a number of bytes in a fitting unit."""
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.{1 if power else 0}f} {_UNITS[power]}"


def rate(bytes_per_second: float) -> str:
    """Return a rate in a fitting unit."""
    return f"{size(bytes_per_second)}/s"


def duration(seconds: float) -> str:
    """Return hours, minutes and seconds."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def state(report: Report) -> str:
    """Return the state, with a warning if it is no longer known to hold."""
    return f"{report.state} (stale)" if report.stale else report.state or ""


class _Cell(FormattableColumn[Any]):
    def __init__(self, value: Any, show: Callable[[Any], str] = str) -> None:
        super().__init__(value)
        self._show = show

    def human_readable(self) -> str:
        return "" if self._value is None else self._show(self._value)

    def __lt__(self, other: Any) -> bool:
        if isinstance(self._value, dict):
            return self.human_readable() < str(other.human_readable())
        return (self._value is None, self._value) < (other._value is None, other._value)


def _settings(settings: dict[str, dict[str, Any]]) -> str:
    return "\n".join(
        f"{name}={'default' if each['value'] is None else str(each['value']).lower()} "
        f"({each['source']}{', fixed' if each['fixed'] else ''})"
        for name, each in settings.items()
    )


def _counts(counts: dict[str, int]) -> str:
    return "\n".join(f"{name}={count}" for name, count in counts.items() if count)


def _policy_source(report: Report) -> _Cell:
    setting = report.settings.get("policy")
    mark = ", fixed" if setting and setting.fixed else ""
    return _Cell(setting and setting.source, lambda source: f"{source}{mark}")


def _tables(report: Report) -> _Cell:
    setting = report.settings.get("tables_quota_mb")
    megabytes = setting and setting.value
    return _Cell(megabytes * 2**20 if isinstance(megabytes, int) else None, size)


def _transfer(report: Report) -> _Cell:
    transfer = report.transfer
    return _Cell(transfer and asdict(transfer), lambda _: transfer.summary if transfer else "")


def _fence(fence: Fence | None) -> _Cell:
    return _Cell(fence and asdict(fence), lambda _: fence.summary if fence else "")


_Columns = dict[str, Callable[[Report], _Cell]]

SHORT: _Columns = {
    "Node": lambda report: _Cell(report.name),
    "Provision State": lambda report: _Cell(report.provision_state),
    "State": lambda report: _Cell(report.state, lambda _: state(report)),
    "Percent": lambda report: _Cell(report.percent, "{:.1f}%".format),
    "Rate": lambda report: _Cell(report.bytes_per_second, rate),
    "ETA": lambda report: _Cell(report.eta_seconds, duration),
    "Stall": lambda report: _Cell(report.stall),
    "Hypervisor": lambda report: _Cell(report.hypervisor),
    "Policy": lambda report: _Cell(report.policy),
    "Policy Source": _policy_source,
    "Transfer": _transfer,
    "Fence": lambda report: _fence(report.fence),
    "Drops": lambda report: _Cell(report.fence and sum(report.fence.drops.values())),
    "Tables Quota": _tables,
}
LONG: _Columns = {
    **SHORT,
    "Done": lambda report: _Cell(report.done_bytes, size),
    "Total": lambda report: _Cell(report.total_bytes, size),
    "Settings": lambda report: _Cell(asdict(report)["settings"], _settings),
    "Drops by Cause": lambda report: _Cell(report.fence and report.fence.drops, _counts),
    "Updated At": lambda report: _Cell(report.updated_at),
    "Stale": lambda report: _Cell(report.stale),
    "UUID": lambda report: _Cell(report.uuid),
    "Instance UUID": lambda report: _Cell(report.instance_uuid),
    "Last Error": lambda report: _Cell(report.last_error),
}


def of_transfer(node: str, transfer: Transfer) -> tuple[Sequence[str], list[Any]]:
    """Return the columns and values of one transfer."""
    figures = transfer.figures
    cells = {
        "Node": _Cell(node),
        "ID": _Cell(transfer.id or None),
        "Kind": _Cell(transfer.kind),
        "State": _Cell(transfer.state),
        "Destination": _Cell(transfer.peer),
        "Instance UUID": _Cell(transfer.instance_uuid),
        "Percent": _Cell(transfer.percent, "{:.1f}%".format),
        "Memory Sent": _Cell(figures.get("memory_sent_bytes"), size),
        "Disk Sent": _Cell(figures.get("disk_sent_bytes"), size),
        "Sent While Paused": _Cell(figures.get("paused_bytes"), size),
        "Pause": _Cell(figures.get("paused_ms"), "{} ms".format),
        "Rounds": _Cell(figures.get("rounds")),
        "Error": _Cell(transfer.error),
    }
    return list(cells), list(cells.values())


def of_checkpoints(checkpoints: Iterable[Mapping[str, Any]]) -> tuple[Sequence[str], list[Any]]:
    """Return the columns and rows of checkpoints."""
    words = ("Name", "Created", "Node", "Owner", "Image")
    rows = [
        [
            *(_Cell(each[name.lower()], printable) for name in words),
            *(_Cell(each[name], size) for name in ("memory_bytes", "disk_bytes")),
        ]
        for each in checkpoints
    ]
    return (*words, "Memory", "Disk"), rows


_OF_A_CLUSTER: dict[str, Callable[[Cluster], _Cell]] = {
    "Name": lambda cluster: _Cell(cluster.blueprint.name, printable),
    "Size": lambda cluster: _Cell(cluster.size),
    "State": lambda cluster: _Cell(cluster.state),
    "Fenced": lambda cluster: _Cell(cluster.blueprint.fence, printable),
    "Image": lambda cluster: _Cell(cluster.blueprint.image, printable),
    "Resource Class": lambda cluster: _Cell(cluster.blueprint.resource_class, printable),
    "Subnet": lambda cluster: _Cell(cluster.blueprint.subnet, printable),
}


def of_clusters(clusters: Iterable[Cluster]) -> tuple[Sequence[str], list[Any]]:
    """Return the columns and rows of clusters."""
    by_name = sorted(clusters, key=lambda cluster: cluster.blueprint.name)
    return list(_OF_A_CLUSTER), [[of(each) for of in _OF_A_CLUSTER.values()] for each in by_name]


def of_cluster(cluster: Cluster) -> tuple[Sequence[str], list[Any]]:
    """Return the columns and values of one, with its members."""
    members = [
        {
            "rank": each.rank,
            "name": cluster.blueprint.host_name(each.rank),
            "address": each.address,
            "node": each.node and each.node.name,
            "state": each.state,
            "instance": each.uuid,
        }
        for each in cluster.members
    ]
    lines = "\n".join(f"{m['name']}  {m['address']}  {m['node']}  {m['state']}" for m in members)
    cells = {name: of(cluster) for name, of in _OF_A_CLUSTER.items()}
    cells["Members"] = _Cell(members, lambda _: lines)
    return list(cells), list(cells.values())


_Image = Mapping[str, Any]
_OfAnImage = dict[str, Callable[[_Image], _Cell]]


def _field(key: str, show: Callable[[Any], str] = printable) -> Callable[[_Image], _Cell]:
    return lambda image: _Cell(image.get(key), show)


def _exports(exports: Mapping[str, Any]) -> str:
    shown = (exports["nbd"] and "NBD", exports["aoe"] and f"AoE {printable(exports['aoe'])}")
    return ", ".join(filter(None, shown))


_OF_AN_IMAGE: _OfAnImage = {
    "Name": _field("name"),
    "State": _field("state"),
    "Size": _field("size", size),
    "Data": _field("data_bytes", size),
    "Format": _field("format"),
    "Owner": _field("owner"),
    "Private": _field("private"),
}
_ALL_OF_AN_IMAGE: _OfAnImage = {
    **_OF_AN_IMAGE,
    "Received": _field("received_bytes", size),
    "File Size": _field("source_bytes", size),
    "Boot Profile": _field("profile_bytes", size),
    "Checksums": _field("checksums", lambda sums: "\n".join(map(printable, sums))),
    "Exports": _field("exports", _exports),
    "Error": _field("error"),
}


def of_images(images: Iterable[_Image], *, is_long: bool) -> tuple[Sequence[str], list[Any]]:
    """Return the columns and rows of images."""
    chosen = _ALL_OF_AN_IMAGE if is_long else _OF_AN_IMAGE
    return list(chosen), [[of(each) for of in chosen.values()] for each in images]


def of_image(image: _Image) -> tuple[Sequence[str], list[Any]]:
    """Return the columns and values of one."""
    return list(_ALL_OF_AN_IMAGE), [of(image) for of in _ALL_OF_AN_IMAGE.values()]
