"""``python -m lostwax_nova.conductor``: nova-conductor, able to migrate bare-metal instances.

It takes the same arguments. Nova has no setting by which a conductor would load other code.
"""

import sys

# It chooses Nova's kind of threads, and so comes before the rest of Nova.
from nova.cmd import conductor

# isort: split
from nova import service, version

from lostwax_nova import release


def main() -> None:
    if refusal := release.refusal(version.version_string()):
        print(f"{refusal} The conductor runs without it.", file=sys.stderr)
    else:
        service.SERVICE_MANAGERS["nova-conductor"] = "lostwax_nova.scheduling.ConductorManager"
    conductor.main()


if __name__ == "__main__":
    main()
