"""Serve Redfish for the lab in the state folder given."""

import sys
from pathlib import Path

from lostwax_lab import network
from lostwax_lab.bmc import app
from lostwax_lab.paths import StateDir

app.create(StateDir(Path(sys.argv[1]))).run(network.LOOPBACK, network.BMC_PORT, load_dotenv=False)
