"""An emulated rack for Lostwax: real Ironic, Redfish BMCs and QEMU nodes."""
