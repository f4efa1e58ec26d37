"""The nodes' BMC: a Redfish service that drives QEMU."""
