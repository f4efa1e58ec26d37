import socket
import struct
import uuid

import pytest

from lostwax_lab.bench import vmx
from lostwax_lab.machine import acpi
from lostwax_lab.machine.serial import SerialLine


@pytest.fixture
def address():
    return f"\0test-{uuid.uuid4()}"


def attach(address):
    user = socket.socket(socket.AF_UNIX)
    user.settimeout(60)
    user.connect(address)
    return user


def test_a_serial_line_logs_relays_and_ends_with_its_node(tmp_path, address):
    log = tmp_path / "console.log"
    log.write_bytes(b"earlier ")
    line = SerialLine(log, address)
    with attach(address) as user, attach(address):
        with socket.create_connection(("127.0.0.1", line.port), timeout=60) as node:
            user.sendall(b"typed")
            assert node.recv(99) == b"typed"
            node.sendall(b"printed")
            assert user.recv(99) == b"printed"
        line.close()
        assert user.recv(99) == b""
    assert log.read_bytes() == b"earlier printed"


def test_a_serial_line_whose_node_never_came_frees_its_address(tmp_path, address):
    SerialLine(tmp_path / "console.log", address).close()
    with pytest.raises(ConnectionRefusedError), socket.socket(socket.AF_UNIX) as user:
        user.connect(address)


def test_the_loader_points_to_each_table_and_their_checksums_are_right():
    files = acpi.files(b"DSDT" + struct.pack("<I", 8), cpus=3, hpet=True)
    blob, tables = files[acpi.TABLES], {}
    for command, place in list(struct.iter_unpack("<I112xI8x", files[acpi.LOADER]))[1:]:
        (start,) = struct.unpack_from("<Q", blob, place)
        signature, length = struct.unpack_from("<4sI", blob, start)
        tables[command, signature] = blob[start : start + length]
    assert list(tables) == [(2, name) for name in (b"FACS", b"DSDT", b"FACP", b"APIC", b"HPET")]
    assert [sum(table) % 256 for table in list(tables.values())[2:]] == [0, 0, 0]
    assert struct.unpack_from("<I", tables[2, b"FACP"], 76) == (0xB008,)


def test_the_benchmark_takes_medians_and_the_worst_count_of_cpus():
    result = vmx.summarize({"streamed": [120, 150, 130], "local": [100, 101, 99, 100]}, [0, 1, 0])
    assert (result["login_vs_local"], result["cpus_still_virtualized"]) == (1.3, 1)
