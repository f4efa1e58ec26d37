"""Runs one part, as process 1 of its namespaces: whatever it starts ends with it."""

import importlib
import json
import signal
import sys
import tempfile
from pathlib import Path

from lostwax_lab import host, paths
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.errors import LabError


def main(module: str, *flags: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    measure = importlib.import_module(module).measure
    try:
        host.run("ip", "link", "set", "lo", "up")
        with tempfile.TemporaryDirectory(prefix="bench-", dir=paths.build_dir()) as folder:
            print(json.dumps(measure(Ground(Path(folder), quick="--quick" in flags))))
    except LabError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
