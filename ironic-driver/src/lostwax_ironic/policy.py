"""How a node's disk is copied, and whether its hypervisor stays.

Each setting comes from the configuration, the node, the flavor or the instance. The later wins,
unless an earlier one has fixed the setting. A flavor arrives in ``instance_info``, which tenants
may edit, so it is trusted no further than the instance.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from ironic.common.exception import InvalidParameterValue
from ironic.objects.node import Node

from lostwax_ironic import fence_wish, fields, flavor, record
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadField
from lostwax_ironic.options import MODERATION_LIMITS, POLICIES, SETTINGS

Value = bool | int | str | None
"""``None`` stands for the image service's default."""
Policy = dict[str, Value]
"""Settings by name."""

VANISH, RESIDENT = POLICIES
_PACE = ("background_copy", *MODERATION_LIMITS)
_FIXED_FIELD = "lostwax_fixed_settings"

PROPERTIES = {
    **{f"lostwax_{name}": f"Overrides [lostwax]{name}. Optional." for name in SETTINGS},
    _FIXED_FIELD: "Names of settings that no flavor or instance may change, or 'all'. Optional.",
}
"""The ``driver_info`` fields that are read here."""


class Source(StrEnum):
    """Where a value is from, weakest first."""

    CONFIG = "config"
    NODE = "node"
    FLAVOR = "flavor"
    INSTANCE = "instance"
    DEPLOYMENT = "deployment"
    """The value is an earlier one, kept because the present wish cannot be met."""
    FENCE = "fence"


@dataclass(frozen=True)
class Setting:
    """The value that holds. If it is ``fixed``, no tenant can change it."""

    value: Value
    source: Source
    fixed: bool


@dataclass
class Outcome:
    """Every setting of a node, and what was wrong with the wishes that were passed over."""

    settings: dict[str, Setting] = field(default_factory=dict)
    problems: list[InvalidParameterValue] = field(default_factory=list)

    @property
    def values(self) -> Policy:
        """Return the settings as the image service takes them."""
        return {name: setting.value for name, setting in self.settings.items()}


def of(node: Node) -> Policy:
    """Return every setting of a new deployment. A bad or forbidden wish is an error."""
    outcome = _resolve(node, kept={}, overdue=False)
    if outcome.problems:
        raise outcome.problems[0]
    return outcome.values


def source_of(node: Node, name: str) -> Source:
    """Return where a new deployment has this setting from."""
    return _resolve(node, kept={}, overdue=False).settings[name].source


def running(node: Node) -> Outcome:
    """Return the settings of a running deployment, in which a bad value changes nothing.

    It never raises, or a tenant's bad value could hold off the operator's changes.
    """
    limit, since = CONF.lostwax.slow_copy_timeout, record.deployed_at(node)
    overdue = bool(limit and since and time.time() - since > limit)
    kept = record.policy(node)
    outcome = _resolve(node, kept=kept, overdue=overdue)
    wanted = outcome.settings["policy"]
    if kept and wanted.value == RESIDENT != kept.get("policy"):
        outcome.settings["policy"] = replace(wanted, value=VANISH, source=Source.DEPLOYMENT)
        if wanted.source in (Source.FLAVOR, Source.INSTANCE):
            problem = "counts only from the start of a deployment: rebuild the node"
            outcome.problems.append(BadField(field="The policy resident", problem=problem))
    return outcome


def stays_resident(node: Node) -> bool:
    """Tell whether the hypervisor stays: as the image service was told, or else as it will be."""
    return (record.policy(node) or running(node).values).get("policy") == RESIDENT


def changes(old: Policy, new: Policy) -> Policy:
    """Return the settings of ``new`` that ``old`` lacks or has otherwise."""
    old = {"policy": VANISH, **old}
    return {name: value for name, value in new.items() if name not in old or old[name] != value}


def _resolve(node: Node, *, kept: Policy, overdue: bool) -> Outcome:
    outcome = Outcome()
    by_config = _names(CONF.lostwax.fixed_settings)
    try:
        listed = node.driver_info.get(_FIXED_FIELD) or []
        by_node = _names(fields.words(f"driver_info/{_FIXED_FIELD}", listed, ("all", *SETTINGS)))
    except BadField as error:
        # A slip of the operator's must not open what it was meant to close.
        outcome.problems.append(error)
        by_node = set(SETTINGS)
    try:
        of_flavor = flavor.wishes(node)
    except InvalidParameterValue as error:
        outcome.problems.append(error)
        of_flavor = []

    for name in SETTINGS:
        expired = overdue and name in _PACE
        fixed = name in by_config or name in by_node or expired
        setting = Setting(CONF.lostwax[name], Source.CONFIG, fixed)
        for source, where, text in _wishes(node, name, of_flavor):
            closed = name in by_config if source is Source.NODE else fixed
            if expired and source is not Source.NODE:
                continue
            try:
                setting = _grant(name, setting, source, where, text, closed=closed)
            except BadField as error:
                outcome.problems.append(error)
                if name in kept and not closed:
                    setting = Setting(kept[name], Source.DEPLOYMENT, fixed)
        outcome.settings[name] = setting
    if record.fence(node) if kept else fence_wish.is_wanted(node):
        _keep_resident(outcome)
    return outcome


def _keep_resident(outcome: Outcome) -> None:
    """A fence needs its hypervisor. It overrides the operator's default, but no explicit wish."""
    setting = outcome.settings["policy"]
    if setting.value == RESIDENT:
        return
    if setting.fixed or setting.source in (Source.FLAVOR, Source.INSTANCE):
        why = "the operator has fixed" if setting.fixed else f"the {setting.source} asks for"
        problem = f"needs the policy resident, but {why} vanish"
        outcome.problems.append(BadField(field="A fenced instance", problem=problem))
    outcome.settings["policy"] = Setting(RESIDENT, Source.FENCE, fixed=True)


def _wishes(
    node: Node, name: str, of_flavor: list[flavor.Wish]
) -> Iterator[tuple[Source, str, object]]:
    """Yield each source that names the setting, weakest first, with its field and raw value."""
    key = f"lostwax_{name}"
    if (value := node.driver_info.get(key)) is not None:
        yield Source.NODE, f"driver_info/{key}", value
    yield from ((Source.FLAVOR, wish.field, wish.value) for wish in of_flavor if wish.name == name)
    if (value := node.instance_info.get(key)) is not None:
        yield Source.INSTANCE, f"instance_info/{key}", value


def _grant(
    name: str, setting: Setting, source: Source, where: str, text: object, *, closed: bool
) -> Setting:
    value = _parse(name, where, text)
    if closed:
        if value == setting.value:
            return setting
        raise BadField(field=where, problem=f"must go: the operator has fixed {name}")
    if source is setting.source and value != setting.value:
        raise BadField(field=where, problem=f"contradicts the flavor's other value of {name}")
    return replace(setting, value=value, source=source)


def _parse(name: str, where: str, text: object) -> Value:
    if name == "policy":
        return fields.choice(where, text, POLICIES)
    if name in MODERATION_LIMITS:
        return fields.whole_number(where, text, 0, MODERATION_LIMITS[name])
    return fields.boolean(where, text)


def _names(listed: list[str]) -> set[str]:
    return set(SETTINGS if "all" in listed else listed)
