"""What the OpenStack client asks of a plug-in. Every ``openstack`` command imports this."""

import argparse
from typing import Any

API_NAME = "lostwax"
API_VERSION_OPTION = "os_lostwax_api_version"
DEFAULT_API_VERSION = "1"


def make_client(manager: Any) -> object:
    """Return what commands find as ``client_manager.lostwax``."""
    from lostwax_client.api import Ironic

    return Ironic(manager.sdk_connection)


def build_option_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Add no global options."""
    return parser
