"""The nodes' BMC: the Redfish service of sushy-tools, driving QEMU."""
