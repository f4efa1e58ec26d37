"""Starts the service and has schemathesis try it, as process 1 of a network with only loopback."""

import os
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from lostwax_lab import host
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.guests.commands import run

SEED = os.environ.get("LOSTWAX_API_SEED", "1")
EXAMPLES = os.environ.get("LOSTWAX_API_EXAMPLES", "15")


def main():
    routes = Path("/proc/self/net/route").read_text().splitlines()[1:]
    assert not routes, "run this through test_openapi.py, which leaves it no route out"
    host.run("ip", "link", "set", "lo", "up")

    ground = Ground(Path.cwd(), quick=True)
    files = ground.folder / "files"
    files.mkdir()
    ground.noise_image("debian", 1).rename(files / "disk")
    (files / "auth.json").write_text('{"auths": {}}')
    key = ("-newkey", "ed25519", "-nodes", "-keyout", "/dev/null")
    run("openssl", "req", "-x509", *key, "-subj", "/CN=origin", "-out", files / "ca.pem")
    origin = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=files))
    Thread(target=origin.serve_forever, daemon=True).start()

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    with ground.serve(f"--import-from={files}") as server:
        token = (ground.folder / "token").read_text()
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run"),
            f"http://{server.addresses['http']}/openapi.json",
            *("--checks=all", f"--seed={SEED}", f"--max-examples={EXAMPLES}"),
            *("--generation-database=none", f"--header=Authorization: Bearer {token}"),
        ]
        settings = {
            "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("values.py")),
            "ORIGIN": f"http://127.0.0.1:{origin.server_port}",
        }
        return subprocess.run(command, env=os.environ | settings, check=False).returncode


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


if __name__ == "__main__":
    sys.exit(main())
