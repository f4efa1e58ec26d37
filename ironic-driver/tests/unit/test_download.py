import pytest

from lostwax_ironic import download
from lostwax_ironic.errors import DownloadFailed


def test_the_limit_is_exact(web):
    assert len(download.fetch(web.serve("/a", bytes(1 << 20)), what="file", limit_mib=1)) == 1 << 20
    with pytest.raises(DownloadFailed, match="larger than 1 MiB"):
        download.fetch(web.serve("/a", bytes((1 << 20) + 1)), what="file", limit_mib=1)


def test_an_error_gives_the_status_but_no_credentials(web):
    url = web.url.replace("//", "//user:hidden@") + "/drive?temp_url_sig=hidden"
    with pytest.raises(DownloadFailed, match=f"config drive from {web.url}/drive: .*404") as raised:
        download.fetch(url, what="config drive", limit_mib=1)
    assert "hidden" not in str(raised.value)
