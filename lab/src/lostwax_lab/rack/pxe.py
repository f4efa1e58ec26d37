"""What the management network gives a node that boots by PXE: iPXE, and then Ironic's script.

Ironic's `dnsmasq` DHCP provider can give a node other options, which then win.
"""

from lostwax_lab import network
from lostwax_lab.guests import ipxe
from lostwax_lab.paths import StateDir

# In the run folder, where dnsmasq and Ironic start.
TFTP_ROOT, HOSTS, OPTIONS = FOLDERS = ("tftp", "dhcp-hosts", "dhcp-options")

_IPXE_OPTION = 175
DNSMASQ_OPTIONS = (
    # It wants an absolute path here, and would cut the run folder's at a comma.
    *("--enable-tftp", f"--tftp-root=/proc/self/cwd/{TFTP_ROOT}"),
    *(f"--dhcp-hostsdir={HOSTS}", f"--dhcp-optsdir={OPTIONS}"),
    "--dhcp-vendorclass=set:pxe,PXEClient",
    f"--dhcp-match=set:ipxe,{_IPXE_OPTION}",
    f"--dhcp-boot=tag:!ironic,tag:pxe,tag:!ipxe,{ipxe.ON_FIRMWARE_DRIVER}",
    f"--dhcp-boot=tag:!ironic,tag:ipxe,{network.rack_url(network.FILES_PORT)}/boot.ipxe",
)


def serve_ipxe(state: StateDir) -> None:
    served = state.run / TFTP_ROOT / ipxe.ON_FIRMWARE_DRIVER
    if not served.exists():
        served.write_bytes(ipxe.ensure().read_bytes())
        served.chmod(0o644)  # dnsmasq serves only what all may read.
