"""What schemathesis cannot read in the document: its string formats, and what a file holds."""

import base64
import os
from pathlib import Path

import schemathesis
from hypothesis import strategies as st
from schemathesis.openapi.checks import RejectedPositiveData

ORIGIN = os.environ["ORIGIN"]
FILES = Path.cwd() / "files"


def matching(pattern):
    return st.from_regex(pattern, fullmatch=True)


FORMATS = {
    "aoe-address": st.builds("{}.{}".format, st.integers(0, 65534), st.integers(0, 254)),
    "auth-file": st.just(f"{FILES}/auth.json"),
    "checksum": matching(r"(md5:)?[0-9a-f]{32}|(SHA256:)?[0-9A-F]{64}|(sha512:)?[0-9a-f]{128}"),
    "config-drive": st.binary().map(lambda rest: base64.b64encode(bytes(512) + rest).decode()),
    "disk-format": st.sampled_from(["raw", "qcow2", "VMDK", "vhd", "vpc", "vhdx"]),
    "header-name": matching(r"Authorization|X-[A-Za-z-]{1,20}"),
    "header-value": matching(r"[ -~]*"),
    "host-address": st.sampled_from(["192.0.2.7", "2001:db8::7"]),
    "image-source": st.sampled_from([f"{ORIGIN}/disk", f"{ORIGIN}/absent", f"file://{FILES}/disk"]),
    "ip-prefix": st.sampled_from(["192.0.2.7", "192.0.2.0/24", "2001:db8::/64", "::/0"]),
    "pem-certificates": st.just((FILES / "ca.pem").read_text()),
    "size-hint": matching(
        r"(== |!= |<=? |>=? )?[1-9][0-9]{0,5}|<or> 4 <or> 8|<range-in> [\[(] 40 50 [\])]"
    ),
    "text-hint": matching(r"(s== |s!= |s<=? |s>=? |<in> |<or> a <or> )?[a-zé0-9_.:-]{1,40}"),
}
for name, strategy in FORMATS.items():
    schemathesis.openapi.format(name, strategy)


@schemathesis.hook
def before_call(ctx, case, kwargs):
    """The document's examples name other hosts, and a generated string might."""
    if isinstance(case.body, dict):
        for field in ("source", "checksum"):
            value = case.body.get(field)
            if (
                isinstance(value, str)
                and "://" in value
                and not value.startswith((ORIGIN, "file:"))
            ):
                case.body[field] = f"{ORIGIN}/disk"


# Well-formed requests that are rightly refused with 400, for reasons that no schema can state.
REFUSALS = {
    "uploadImage": (
        "the checksum is wrong",
        "the format was declared as",
        "not a disk image",
        "a private image needs an owner",
    ),
    "createDeployment": ("cannot be deployed", "a fence needs a hypervisor that stays"),
}


@schemathesis.hook
def filter_failure(ctx, failure, case, response):
    reasons = REFUSALS.get(case.operation.definition.raw["operationId"], ())
    is_right = isinstance(failure, RejectedPositiveData) and response.status_code == 400
    return not (is_right and any(reason in response.json()["error"] for reason in reasons))
