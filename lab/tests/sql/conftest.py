"""One server serves the session. With LOSTWAX_SQL_ENGINE, another engine stands in for ours."""

import os
import shutil

import pytest

from .servers import BUILT, OURS, PEER, Module, Server
from .twins import Twins

ENGINE = os.environ.get("LOSTWAX_SQL_ENGINE", OURS)


@pytest.fixture(scope="session", autouse=True)
def offered():
    if (cause := BUILT / "not-offered").exists():
        pytest.skip(f"THE STORAGE ENGINE IS NOT TESTED: {cause.read_text().strip()}")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The data folder of a server that has never run."""
    server = Server(tmp_path_factory.mktemp("installed"), None)
    server.install()
    yield server.data
    shutil.rmtree(server.data)


def _stopped_server(folder, installed):
    server = Server(folder, Module(folder) if ENGINE == OURS else None)
    shutil.copytree(installed, server.data)
    yield server
    server.close_sessions()
    server.kill()
    shutil.rmtree(server.data)
    if server.module:
        server.module.kill()
        shutil.rmtree(server.module.store)


@pytest.fixture(scope="session")
def shared(tmp_path_factory, installed):
    yield from _stopped_server(tmp_path_factory.mktemp("sql"), installed)


@pytest.fixture
def private(tmp_path_factory, installed):
    """A server and a module that the test starts by itself."""
    yield from _stopped_server(tmp_path_factory.mktemp("sql"), installed)


@pytest.fixture
def server(shared):
    """A crash fails the test in which it happens, and no other."""
    processes = [each for each in (shared.module, shared) if each]
    for process in processes:
        if not process.is_running():
            process.start()
    yield shared
    shared.close_sessions()
    for process in processes:
        assert process.is_running(), process.log.read_text(errors="replace")[-6000:]


@pytest.fixture
def engine():
    return ENGINE


@pytest.fixture
def sql(server, engine):
    """A session in the empty database `test`, whose new tables are ours."""
    return server.fresh("test", engine)


@pytest.fixture
def twins(server, engine, tmp_path):
    return Twins(server, engine, PEER, tmp_path / "replay.sql")
