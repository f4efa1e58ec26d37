import io
import socket

import pytest

from lostwax_ironic import client, replicas
from lostwax_ironic.errors import NotFound, ServiceFailed, ServiceUnreachable, ServiceUntrusted

IMAGE = b'{"name": "disk", "state": "ready"}'


@pytest.fixture
def closed():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{not_listening.getsockname()[1]}"


def paths(web):
    return [request.path for request in web.requests]


def test_an_upload_goes_whole_to_the_first_replica_that_works(configure, web, closed):
    configure("lostwax", api_url=f"{closed}, {web.url}/down, {web.url}/up/")
    web.serve("/down/v1/images/disk", b"", 503)
    web.serve("/up/v1/images/disk", IMAGE)
    assert client.connect().upload_image("disk", io.BytesIO(b"a disk"), None, 5).state == "ready"
    assert [request.body for request in web.requests] == [b"a disk"] * 2

    web.requests.clear()
    assert client.connect().image("disk").state == "ready"
    assert paths(web) == ["/up/v1/images/disk"]


def test_a_refusal_is_not_taken_to_another_replica(configure, web):
    configure("lostwax", api_url=f"{web.url}/a,{web.url}/b")
    with pytest.raises(NotFound):
        client.connect().release("d1")
    assert paths(web) == ["/a/v1/deployments/d1/release"]


def test_a_replica_that_answers_500_is_left(configure, web):
    configure("lostwax", api_url=f"{web.url}/sick,{web.url}/sound")
    web.serve("/sick/v1/images/disk", b'{"error": "no room"}', 500)
    web.serve("/sound/v1/images/disk", IMAGE)
    for _ in range(2):
        assert client.connect().image("disk").state == "ready"
    assert [path.split("/")[1] for path in paths(web)] == ["sick", "sound", "sound"]

    web.serve("/sound/v1/images/disk", b'{"error": "no room"}', 500)
    with pytest.raises(ServiceFailed, match="no room"):
        client.connect().image("disk")


def test_an_outage_of_all_names_each(configure, web, closed):
    configure("lostwax", api_url=f"{closed},{web.url}")
    web.serve("/v1/deployments/d1", b'{"error": "no store"}', 503)
    with pytest.raises(ServiceUnreachable, match=f"{closed} or {web.url}.*refused; no store"):
        client.connect().deployment("d1")


def test_a_replica_with_a_bad_certificate_is_passed_over():
    faults = {"expired": ServiceUntrusted, "stale": ServiceUntrusted, "down": ServiceUnreachable}

    def call(url):
        if url in faults:
            raise faults[url](url=url, reason=f"it is {url}")
        return url

    assert replicas.in_turn(["expired", "sound"], call) == "sound"
    with pytest.raises(ServiceUnreachable, match="it is down; it is expired"):
        replicas.in_turn(["down", "expired"], call)
    with pytest.raises(ServiceUntrusted):
        replicas.in_turn(["expired", "stale"], call)
