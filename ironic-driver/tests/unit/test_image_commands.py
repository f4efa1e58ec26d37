"""``openstack lostwax image`` against a web server that answers as the image service does."""

import io
import json
import socket
from importlib.metadata import entry_points
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import openstack.config
import pytest
import requests
from osc_lib.exceptions import CommandError

from lostwax_client import patience, watch
from lostwax_client.image import progress

MIB = 2**20
URL = "https://images.test/debian.qcow2"
READY = {
    "name": "debian",
    "state": "ready",
    "size": 2048 * MIB,
    "data_bytes": 512 * MIB,
    "checksums": ["sha256:ab"],
    "private": False,
    "exports": {"nbd": True, "aoe": "7.1"},
}
IMPORTING = {"name": "debian", "state": "importing", "received_bytes": MIB, "source_bytes": 4 * MIB}


def serve(web, path, body, status=200):
    web.serve(f"/v1/images{path}", json.dumps(body).encode(), status)


@pytest.fixture
def image(web, monkeypatch):
    """Return a function that runs a command. Each of its pauses is replaced by the next step."""
    monkeypatch.setenv("LOSTWAX_IMAGES_URL", web.url)
    monkeypatch.setenv("LOSTWAX_IMAGES_TOKEN", "sesame")
    monkeypatch.delenv("LOSTWAX_IMAGES_TOKEN_FILE", raising=False)

    def image(verb, *arguments, steps=(), **login):
        cloud = openstack.config.cloud_region.CloudRegion(config=login)
        app = SimpleNamespace(stdout=io.StringIO(), stderr=io.StringIO(), cloud=cloud)
        point = entry_points(group="openstack.lostwax.v1")[f"lostwax_image_{verb}"]
        command, steps, pauses = point.load()(app, None), list(steps), []

        def sleep(seconds):
            pauses.append(seconds)
            steps.pop(0)()

        clock = SimpleNamespace(monotonic=lambda: sum(pauses), sleep=sleep)
        with mock.patch.object(patience, "time", clock):
            code = command.run(command.get_parser(verb).parse_args(map(str, arguments)))
        assert steps == []
        return SimpleNamespace(code=code, out=app.stdout.getvalue(), err=app.stderr.getvalue())

    return image


def query(request):
    return {name: value for name, (value,) in parse_qs(urlsplit(request.path).query).items()}


def test_a_table_has_units_and_json_has_numbers(image, web):
    serve(web, "", {"images": [READY]})
    table = image("list", "--owner=physics", "--state=ready").out
    assert query(web.requests[0]) == {"owner": "physics", "state": "ready"}
    assert ("2.0 GiB" in table, "512.0 MiB" in table, "sha256" in table) == (True, True, False)
    assert "NBD, AoE 7.1" in image("list", "--long").out

    serve(web, "/debian", READY)
    shown = json.loads(image("show", "debian", "--json").out)
    assert (shown["Size"], shown["Checksums"]) == (2048 * MIB, ["sha256:ab"])
    assert json.loads(image("list", "--json").out) == [shown]


def test_a_list_names_the_records_that_it_lacks(image, web):
    damaged = [{"key": "images/web", "problem": "images/web is damaged; import it again"}]
    serve(web, "", {"images": [READY], "damaged": damaged})
    done = image("list", "--json")
    assert (done.code, [each["Name"] for each in json.loads(done.out)]) == (0, ["debian"])
    assert done.err == "Left out: images/web is damaged; import it again.\n"


def test_a_file_is_sent_with_its_terms(image, web, tmp_path):
    disk = tmp_path / "disk.raw"
    disk.write_bytes(bytes(range(256)) * 5000)
    serve(web, "", {"images": []})
    serve(web, "/debian", READY, 201)
    terms = ("--checksum=ab", "--disk-format=raw", "--owner=physics", "--private")
    done = image("import", disk, "--name=debian", "--json", *terms)
    _, put = web.requests
    assert (put.command, put.body) == ("PUT", disk.read_bytes())
    assert query(put) == {"checksum": "ab", "format": "raw", "owner": "physics", "private": "true"}
    assert (done.code, json.loads(done.out)["State"]) == (0, "ready")
    assert done.err == "debian: importing, 0.0%\ndebian: storing\n"


def test_no_file_is_sent_with_a_wrong_token(image, web, tmp_path):
    (tmp_path / "disk.raw").write_bytes(bytes(512))
    serve(web, "", {}, 401)
    with pytest.raises(CommandError, match="did not import debian: it needs one of its tokens"):
        image("import", tmp_path / "disk.raw", "--name=debian")
    assert [each.command for each in web.requests] == ["GET"]


@pytest.mark.parametrize(
    ("end", "code", "said"),
    [
        (READY, 0, "25.0%\n"),
        (IMPORTING | {"state": "failed", "error": "no \x1b[2J"}, 1, "debian: no \\x1b[2J.\n"),
        (READY | {"error": "the last repair failed"}, 1, "debian: the last repair failed.\n"),
        (IMPORTING, 4, "--timeout ran out, and goes on.\n"),
    ],
    ids=["ready", "failed", "unmended", "late"],
)
def test_a_download_is_followed_to_its_end(image, web, end, code, said):
    serve(web, "", IMPORTING, 202)
    steps = [lambda: serve(web, "/debian", IMPORTING), lambda: serve(web, "/debian", end)]
    done = image("import", URL, "--name=debian", "--timeout=4", "--json", steps=steps)
    assert json.loads(web.requests[0].body)["source"] == URL
    assert (done.code, json.loads(done.out)["State"]) == (code, end["state"])
    assert done.err.endswith(said)


@pytest.mark.parametrize("options", [(), ("--repair",)])
def test_a_repair_is_asked_for_only_by_its_option(image, web, options):
    serve(web, "", READY)
    assert image("import", URL, "--name=debian", *options).code == 0
    assert json.loads(web.requests[0].body)["repair"] is bool(options)


def test_progress_has_a_rate_and_with_a_total_an_eta():
    stream, clock = io.StringIO(), SimpleNamespace(monotonic=iter([5, 7, 7]).__next__)
    meter = progress.Meter(watch.display(stream), stream, "debian")
    with mock.patch.object(progress, "time", clock):
        for done, total in [(MIB, 10 * MIB), (5 * MIB, 25 * MIB), (5 * MIB, None)]:
            meter.show(done, total)
    assert stream.getvalue().splitlines()[1:] == [
        "debian: importing, 20.0%, 2.0 MiB/s, ETA 0:00:10",
        "debian: importing, 5.0 MiB, 2.0 MiB/s",
    ]


def test_deleting_stops_at_a_refusal_and_passes_it_on(image, web):
    web.serve("/v1/images/a", b"", 204)
    serve(web, "/b", {"error": "a deployment uses it; revoke that"}, 409)
    with pytest.raises(CommandError, match="did not delete b: a deployment uses it; revoke"):
        image("delete", "a", "b", "c")
    assert [(each.command, each.path[-1]) for each in web.requests] == [
        ("DELETE", "a"),
        ("DELETE", "b"),
    ]


def test_the_token_is_the_options_then_the_variables_then_the_files(
    image, web, tmp_path, monkeypatch
):
    (tmp_path / "token").write_text("\ufeffnew\r\nold\r\n")
    (tmp_path / "netrc").write_text("default login me password mine")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("LOSTWAX_IMAGES_TOKEN_FILE", str(tmp_path / "token"))
    serve(web, "", {"images": []})
    image("list", "--images-token-file", tmp_path / "token")
    for variable in ("LOSTWAX_IMAGES_TOKEN", "LOSTWAX_IMAGES_TOKEN_FILE"):
        image("list")
        monkeypatch.delenv(variable)
    image("list", f"--images-url={web.url}/v1/")
    sent = [each.headers["Authorization"] for each in web.requests]
    assert sent == ["Bearer new", "Bearer sesame", "Bearer new", None]


@pytest.mark.parametrize(
    ("login", "verify"), [({}, True), ({"cacert": "/ca"}, "/ca"), ({"insecure": True}, False)]
)
def test_the_clouds_authority_counts(image, web, login, verify):
    serve(web, "", {"images": []})
    with mock.patch.object(requests, "request", autospec=True, side_effect=requests.request) as ask:
        image("list", **login)
    assert ask.call_args.kwargs["verify"] == verify


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (401, b"{}", "needs one of its tokens"),
        (200, b"<html>", "is not the image service's"),
        (200, b"[]", "is not the image service's"),
        (302, b"", "HTTP 302 Found; check --images-url"),
    ],
)
def test_another_answer_names_the_cure(image, web, status, body, said):
    web.serve("/v1/images", body, status)
    with pytest.raises(CommandError, match=said):
        image("list")


def test_so_does_a_service_that_is_down(image):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(CommandError, match=r"\(Connection refused\): check --images-url"):
            image("list", f"--images-url=http://127.0.0.1:{not_listening.getsockname()[1]}")


def test_slips_are_caught_before_any_call(image, web, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    for arguments, said in [
        (("list", "--images-url="), "Set --images-url"),
        (("list", "--images-token-file", tmp_path / "none"), "No such file"),
        (("list", "--images-token-file", tmp_path / "empty"), "is empty"),
        (("import", tmp_path, "--name=a"), "Is a directory"),
        (("import", URL, "--name=a", "--private"), "needs an --owner"),
    ]:
        with pytest.raises(CommandError, match=said):
            image(*arguments)
    with pytest.raises(SystemExit):
        image("delete", "../deployments/1")
    monkeypatch.setenv("LOSTWAX_IMAGES_TOKEN", "open\nsesame")
    with pytest.raises(CommandError, match=r"one word, in ASCII\.$"):
        image("list")
    assert web.requests == []
