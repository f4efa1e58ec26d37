"""Turn Ironic's checksum fields into the ``algorithm:digest`` that the image service takes.

The conductor reads a checksum file itself, since the digest goes into the image's name and is
subject to Ironic's options.
"""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import unquote

from ironic.conf import CONF

from lostwax_ironic import download
from lostwax_ironic.errors import BadField, Unsupported

_FIELD = "instance_info/image_checksum"
_ALGORITHMS = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_FILE_LIMIT_MIB = 4
# The lines of `sha256sum`, and of `sha256sum --tag` or `openssl dgst`.
_LINE_FORMS = (
    re.compile(r"(?P<digest>[0-9a-fA-F]+)\s+\*?(?P<name>.+)"),
    re.compile(r"(?i:md5|sha(2-|-)?\d+) ?\((?P<name>.+)\) ?= ?(?P<digest>[0-9a-fA-F]+)"),
)


@dataclass(frozen=True)
class ChecksumFile:
    """The URL of a file that lists the image's digest."""

    url: str

    def digest_of(self, file_name: str) -> str:
        """Download the list and return its ``algorithm:digest`` for ``file_name``."""
        data = download.fetch(self.url, what="checksum file", limit_mib=_FILE_LIMIT_MIB)
        # Windows PowerShell redirects output as UTF-16.
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace").strip()
        if text.startswith("<"):
            problem = f"names an HTML or XML page, with no digest for {file_name}: check the URL"
            raise BadField(field=_FIELD, problem=problem)
        if lone := re.fullmatch(r"([0-9a-fA-F]+)(\s+\*?-)?", text):
            return _normalize(lone[1], None, _FIELD)

        found = {
            match["digest"].lower()
            for line in text.splitlines()
            for form in _LINE_FORMS
            if (match := form.fullmatch(line.strip()))
            and file_name in _spellings(match["name"])
            and len(match["digest"]) in _ALGORITHMS
        }
        # Some lists give each file under several algorithms.
        longest = max(map(len, found), default=0)
        strongest = [digest for digest in found if len(digest) == longest]
        if len(strongest) != 1:
            count = "several different digests" if strongest else "no digest"
            raise BadField(
                field=_FIELD,
                problem=f"names a file with {count} for {file_name}: give the digest itself",
            )
        return _normalize(strongest[0], None, _FIELD)


def parse(instance_info: Mapping[str, Any]) -> str | ChecksumFile | None:
    """Return the image's ``algorithm:digest``, or where to find it, without using the network."""
    algorithm = instance_info.get("image_os_hash_algo")
    value = instance_info.get("image_os_hash_value")
    if algorithm and not value:
        raise BadField(
            field="instance_info/image_os_hash_algo",
            problem="needs image_os_hash_value too",
        )
    if value:
        return _normalize(str(value), algorithm, "instance_info/image_os_hash_value")

    checksum = str(instance_info.get("image_checksum") or "").strip()
    if not checksum:
        return None
    if download.is_url(checksum):
        if CONF.conductor.disable_support_for_checksum_files:
            raise BadField(
                field=_FIELD,
                problem="is a URL, which [conductor]disable_support_for_checksum_files forbids: "
                "give the digest itself",
            )
        return ChecksumFile(checksum)
    algorithm, _, digest = checksum.rpartition(":")
    return _normalize(digest, algorithm, _FIELD)


def of_glance_image(info: Mapping[str, Any]) -> str | None:
    """Return the ``algorithm:digest`` in Glance's record. Images that it never read have none."""
    # The SDK drops "os_" from the two names, and Ironic then files them under the properties.
    renamed = info.get("properties") or {}
    algorithm = info.get("os_hash_algo") or renamed.get("hash_algo")
    if value := info.get("os_hash_value") or renamed.get("hash_value"):
        return _normalize(value, algorithm, "The Glance image's os_hash_value")
    value = info.get("checksum")
    return _normalize(value, "md5", "The Glance image's checksum") if value else None


def _spellings(path: str) -> tuple[str, str]:
    name = PureWindowsPath(path).name
    return name, unquote(name)


def _normalize(digest: str, declared: object, field: str) -> str:
    digest = digest.strip().lower()
    algorithm = _ALGORITHMS.get(len(digest))
    wanted = str(declared).lower().replace("-", "") if declared else algorithm
    if declared and wanted not in _ALGORITHMS.values():
        raise Unsupported(what=f"{declared} checksums", cure="use sha256 or sha512")
    if algorithm is None or algorithm != wanted or not re.fullmatch(r"[0-9a-f]+", digest):
        raise BadField(
            field=field,
            problem=f"is not a hexadecimal {wanted or 'sha256 or sha512'} digest",
        )
    if algorithm == "md5" and not CONF.agent.allow_md5_checksum:
        raise BadField(
            field=field,
            problem="is an MD5 digest, which [agent]allow_md5_checksum forbids: use sha256",
        )
    return f"{algorithm}:{digest}"
