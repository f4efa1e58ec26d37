"""DMTF's own check of a base server's Redfish service."""

import csv
import subprocess
import sys
from pathlib import Path

from lostwax_lab.rack import namespace


def test_the_protocol_validator_finds_no_failure(lab, bases, tmp_path):
    base = bases("validated", boards=1, vms=1)
    base.boards[0].bmc.create_volume()
    # It looks for services by multicast, which must not reach a real network.
    assert Path("/proc/self/ns/net").samefile(f"/proc/{namespace.supervisor_pid(lab.state)}/ns/net")
    user, password = base.spec.login
    done = subprocess.run(
        [
            Path(sys.executable).with_name("rf_protocol_validator"),
            *("--rhost", base.spec.url, "--user", user, "--password", password),
            *("--ca-bundle", base.spec.certificate, "--report-dir", ".", "--report-type", "tsv"),
        ],
        cwd=tmp_path,
        # In `requests`, such a bundle would displace the base's certificate.
        env={
            name: value
            for name, value in lab.client_environment().items()
            if not name.endswith("_CA_BUNDLE")
        },
        capture_output=True,
        text=True,
        check=False,
    )
    reports = list(tmp_path.glob("*.tsv"))
    assert reports, done.stdout + done.stderr
    rows = list(csv.DictReader(reports[0].read_text().splitlines(), delimiter="\t"))
    failures = [" ".join(row.values()) for row in rows if row["Result"] == "FAIL"]
    assert not failures, "\n".join(failures)
    assert sum(row["Result"] == "PASS" for row in rows) > 100
    assert done.returncode == 0, done.stdout + done.stderr
