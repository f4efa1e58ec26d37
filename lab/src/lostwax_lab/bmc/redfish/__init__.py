"""Redfish's resources (DMTF DSP0266 and DSP0268), a module for each family."""
