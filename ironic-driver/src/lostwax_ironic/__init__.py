"""Ironic driver that boots an instance at once and copies its image behind it."""
