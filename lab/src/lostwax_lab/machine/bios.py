"""The settings of a node's firmware setup. Each changes the machine that is emulated."""

import json
import re
from dataclasses import dataclass

from lostwax_lab.errors import LabError
from lostwax_lab.machine.spec import NodeSpec

ENABLED, DISABLED = "Enabled", "Disabled"
MAX_TEXT = 63

Values = dict[str, str]


@dataclass(frozen=True)
class Setting:
    name: str
    help: str
    default: str
    choices: tuple[str, ...] = ()
    """Without any, it takes a line of text."""

    def check(self, value: object) -> None:
        if self.choices and value not in self.choices:
            raise LabError(f"{self.name} takes {' or '.join(self.choices)}, not {value!r}.")
        if not isinstance(value, str) or not re.fullmatch(f"[ -~]{{0,{MAX_TEXT}}}", value):
            raise LabError(f"{self.name} takes up to {MAX_TEXT} printable ASCII characters.")


SVM = Setting("SvmMode", "Whether the CPUs offer AMD-V, or VT-x.", ENABLED, (ENABLED, DISABLED))
HPET = Setting("Hpet", "Whether the chipset has its event timer.", ENABLED, (ENABLED, DISABLED))
ASSET_TAG = Setting("AssetTag", "The chassis's asset tag in SMBIOS.", "")
SETTINGS = {setting.name: setting for setting in (SVM, HPET, ASSET_TAG)}
DEFAULTS = {name: setting.default for name, setting in SETTINGS.items()}


def check(values: dict[str, object]) -> None:
    for name, value in values.items():
        if name not in SETTINGS:
            raise LabError(f"There is no setting {name!r}. There are: {', '.join(SETTINGS)}.")
        SETTINGS[name].check(value)


def load(spec: NodeSpec) -> Values:
    saved = json.loads(spec.bios_settings.read_text()) if spec.bios_settings.exists() else {}
    return DEFAULTS | saved


def save(spec: NodeSpec, values: Values) -> None:
    spec.bios_settings.write_text(json.dumps(values))
