"""A web server for one image, which holds back its second half until the test lets it go."""

import shutil
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lostwax_lab import network


@dataclass
class Source:
    server: str = ""
    """Answers at any path."""
    info: dict = field(default_factory=dict)
    """For `instance_info`."""
    downloads: int = 0
    go: threading.Event = field(default_factory=threading.Event)


@contextmanager
def held_back(path):
    source = Source()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            source.downloads += 1
            self.send_response(200)
            self.send_header("Content-Length", str(path.stat().st_size))
            self.end_headers()
            with path.open("rb") as file:
                self.wfile.write(file.read(path.stat().st_size // 2))
                # A trickle, so that the service does not take the download for broken.
                while not source.go.wait(1):
                    self.wfile.write(file.read(1))
                shutil.copyfileobj(file, self.wfile)

    with ThreadingHTTPServer((network.LOOPBACK, 0), Handler) as server:
        source.server = network.url(server.server_port)
        source.info = {"image_source": f"{source.server}/{path.name}", "image_type": "whole-disk"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield source
        finally:
            source.go.set()
            server.shutdown()
