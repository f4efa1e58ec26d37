"""The names that several parts of the driver must agree on."""

import re

SERVER = "lostwax"
"""The hardware type of a server with its own disks, and its interfaces."""
BOARD = "lostwax-board"
"""The hardware type of boards and VM slots, and its boot and deploy interfaces."""

PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
"""What an image, a checkpoint or a cluster may be called."""
