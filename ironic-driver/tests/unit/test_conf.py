import re
from importlib.metadata import entry_points

import pytest
from ironic.drivers.modules.redfish import utils as redfish_utils
from oslo_config import cfg, generator

from lostwax_ironic import conf
from lostwax_ironic.errors import BadOption


def test_the_generator_finds_documented_options_and_a_secret_token():
    ((group, options),) = entry_points(group="oslo.config.opts")["lostwax"].load()()
    assert group.name == "lostwax"
    assert {option.dest for option in options} == set(conf.CONF.lostwax)
    assert [option.name for option in options if not (option.help or "").endswith(".")] == []
    assert [option.name for option in options if option.secret] == ["api_token"]


def test_the_sample_has_every_option(tmp_path):
    settings = cfg.ConfigOpts()
    generator.register_cli_opts(settings)
    settings(
        ["--namespace", "lostwax", "--output-file", str(tmp_path / "sample")],
        default_config_files=[],
    )
    generator.generate(settings)
    listed = re.findall(r"^#(\w+) =", (tmp_path / "sample").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(conf.CONF.lostwax)


@pytest.mark.parametrize("token", [None, "", "two words", "line\nbreak", "naïve"])
def test_a_token_that_fits_no_header_is_refused_unquoted(configure, token):
    configure("lostwax", api_token=token)
    with pytest.raises(BadOption, match=r"api_token must be set to the one word in [\w' -]+$"):
        conf.endpoint()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("192.0.2.1", "192.0.2.1:7470"),
        ("192.0.2.1:9", "192.0.2.1:9"),
        ("192.0.2.2,192.0.2.1:9,\n192.0.2.2:7470,", "192.0.2.2:7470, 192.0.2.1:9"),
    ],
)
def test_wire_address(configure, value, expected):
    configure("lostwax", wire_address=value)
    assert conf.wire_address() == expected


@pytest.mark.parametrize(
    "value",
    [
        "images.test:7470",
        "0.0.0.0:7470",
        "[::1]:7470",
        "192.0.2.1:",
        "192.0.2.1:65536",
        "192.0.2.1, b",
        ",",
    ],
)
def test_a_wire_address_that_no_hypervisor_can_use(configure, value):
    configure("lostwax", wire_address=value)
    with pytest.raises(BadOption, match="IPv4 address"):
        conf.wire_address()


def test_more_replicas_than_a_node_takes(configure):
    configure("lostwax", wire_address=",".join(f"192.0.2.{host}" for host in range(1, 6)))
    with pytest.raises(BadOption, match="has 5 addresses, but a node takes 4"):
        conf.wire_address()


def test_bmcs_are_verified_as_with_the_redfish_hardware_type(node, configure, tmp_path):
    assert redfish_utils.parse_driver_info(node)["verify_ca"] is True
    configure("redfish", verify_ca=str(tmp_path))
    assert redfish_utils.parse_driver_info(node)["verify_ca"] == str(tmp_path)
