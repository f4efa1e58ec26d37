import logging
import re

import pytest
from ironic import objects

from lostwax_ironic import publisher
from lostwax_ironic.errors import MediaFailed


def test_each_url_is_new_and_replaces_the_last(node, published):
    first = publisher.publish(node, b"one")
    second = publisher.publish(node, b"two")

    assert first != second
    assert re.fullmatch(rf"http://conductor.test/lostwax/{node.uuid}-[0-9a-f]{{32}}\.iso", second)
    assert [path.read_bytes() for path in published()] == [b"two"]


def test_the_folder_cannot_be_listed(node, published):
    publisher.publish(node, b"")
    folder = published()[0].parent
    assert folder.stat().st_mode & 0o777 == 0o711
    assert (folder / "index.html").read_bytes() == b""


def test_withdrawing_spares_other_nodes_and_can_be_repeated(node, published):
    publisher.withdraw(node)
    publisher.publish(node, b"ours")
    publisher.publish(
        objects.Node(uuid="6f1c1a52-5a43-4a5e-9d0b-0c2f4d7f3a11", driver_info={}), b"theirs"
    )
    publisher.withdraw(node)
    publisher.withdraw(node)
    assert [path.read_bytes() for path in published()] == [b"theirs"]


def test_external_urls_take_precedence(node, configure):
    configure("deploy", external_http_url="https://outside.test/")
    assert publisher.publish(node, b"").startswith("https://outside.test/lostwax/")
    node.driver_info = {"external_http_url": "https://rack.test"}
    assert publisher.publish(node, b"").startswith("https://rack.test/lostwax/")


def test_a_missing_web_root_is_named(node, configure, tmp_path):
    configure("deploy", http_root=str(tmp_path / "missing"))
    with pytest.raises(MediaFailed, match=r"No such file.*http_root"):
        publisher.publish(node, b"")


def test_a_key_always_gives_the_same_url_and_replaces_other_keys(node, published):
    publisher.publish(node, b"old", key="one")
    url = publisher.publish(node, b"new", key="two")
    script = publisher.publish(node, b"script", key="two", suffix=".ipxe")

    assert publisher.publish(node, b"newer", key="two") == url == script.replace(".ipxe", ".iso")
    assert [path.read_bytes() for path in published()] == [b"new"]


def test_no_logger_shows_a_url(node, caplog):
    publisher.mask_logs()
    url = publisher.publish(node, b"", suffix=".ipxe")
    logging.getLogger("some_dependency").warning("Sending %(body)s", {"body": {"value": url}})
    assert caplog.messages == [f"Sending {{'value': '{url[:-37]}***.ipxe'}}"]
