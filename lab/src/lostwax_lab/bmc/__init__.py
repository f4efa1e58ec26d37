"""The nodes' BMC: a Redfish service that drives the emulators."""
