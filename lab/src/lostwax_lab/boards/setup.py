"""A base server's secrets, its configuration, and the command lines of its programs."""

import json
import secrets
import sys
from collections.abc import Mapping

from lostwax_lab import host, network, paths
from lostwax_lab.boards.spec import CARD, DAEMON, USER, BaseSpec, SlotSpec
from lostwax_lab.machine.hardware import MIB

_TLS_KEY = "key.pem"
_FIRMWARE_PUBLIC_KEY = "vendor.pub"


def write(base: BaseSpec) -> None:
    base.folder.mkdir(parents=True)
    base.pool.mkdir(parents=True, exist_ok=True)
    base.password_file.touch(mode=0o600)
    base.password_file.write_text(secrets.token_hex(16))
    host.run(
        *("openssl", "req", "-x509", "-nodes", "-days", "3650", "-subj", f"/CN={base.name}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-addext", f"subjectAltName=IP:{network.LOOPBACK}"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
        *("-keyout", base.folder / _TLS_KEY, "-out", base.certificate),
    )
    host.run("openssl", "genpkey", "-algorithm", "ed25519", "-out", base.firmware_key)
    public_key = base.folder / _FIRMWARE_PUBLIC_KEY
    host.run("openssl", "pkey", "-pubout", "-in", base.firmware_key, "-out", public_key)
    base.config.write_text(_config(base), encoding="utf-8")


def _table(header: str, settings: Mapping[str, object]) -> str:
    """JSON's strings, numbers, booleans and arrays are TOML's too. None leaves a setting out."""
    lines = (
        f"{name} = {json.dumps(value, default=str, ensure_ascii=False)}"
        for name, value in settings.items()
        if value is not None
    )
    return "\n".join([header, *lines, ""])


def _config(base: BaseSpec) -> str:
    equipment = base.equipment
    server = {
        "name": base.name,
        "listen": base.address,
        "tls_cert": base.certificate,
        "tls_key": _TLS_KEY,
        "state": "state",
        "runtime": base.runtime,
        "firmware_keys": [_FIRMWARE_PUBLIC_KEY],
    }
    account = {"name": USER, "role": "Administrator", "password_file": base.password_file}
    pool = {"folder": base.pool, "capacity": equipment.capacity_bytes, "targets": equipment.targets}
    tables = [_table("", server), _table("[[account]]", account), _table("[pool]", pool)]
    return "\n".join([*tables, *(_table("[[slot]]", _slot(base, slot)) for slot in base.slots)])


def _slot(base: BaseSpec, slot: SlotSpec) -> dict[str, object]:
    equipment = base.equipment
    vm = {"vm.cpus": equipment.cpus, "vm.memory": equipment.memory_mib * MIB, "vm.kvm": False}
    cable = {"vhost_user": base.switch_socket(slot)} if equipment.vhost_user else {"tap": slot.port}
    return {
        "name": slot.name,
        "mac": slot.mac,
        "volume_size": equipment.volume_bytes,
        **({"card": base.card_socket(slot)} if slot.is_board else vm),
        **cable,
    }


def daemon_command(base: BaseSpec) -> list[object]:
    return [paths.program(DAEMON), "serve", "--config", base.config]


def card_command(base: BaseSpec, slot: SlotSpec) -> list[object]:
    return [
        *(paths.program(CARD), "--name", slot.name, "--socket", base.card_socket(slot)),
        *("--state", base.card_flash(slot), "--runtime", base.card_runtime(slot)),
        *("--cpus", base.equipment.cpus, "--memory-mib", base.equipment.memory_mib),
        *("--code", host.FIRMWARE_CODE, "--variables", host.FIRMWARE_VARS),
    ]


def recorder_command(base: BaseSpec) -> list[object]:
    return [sys.executable, "-m", "lostwax_lab.boards.recorder", base.state.root, base.name]
