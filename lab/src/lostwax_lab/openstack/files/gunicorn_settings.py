"""How gunicorn serves each of OpenStack's APIs in the lab."""

import os
import socket
import sys

# Given an inherited socket, gunicorn opens none of its own.
_own = socket.create_server(("127.0.0.1", int(os.environ["LOSTWAX_PORT"]))).detach()
bind = [f"fd://{descriptor}" for descriptor in (_own, *os.getenv("LOSTWAX_SOCKETS", "").split())]

workers = 1
threads = 8
# On a crowded host, a worker may take minutes to import its service.
timeout = 0
# A kept connection that closes just as it is used again fails a request.
keepalive = 0
control_socket_disable = True


def post_fork(_arbiter: object, _worker: object) -> None:
    """The services would read gunicorn's arguments as their own."""
    del sys.argv[1:]
