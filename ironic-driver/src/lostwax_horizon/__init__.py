"""Horizon plug-in that shows how far an instance's disk has been copied, and lets it migrate.

It imports nothing of Ironic or of the driver, so Horizon's host needs neither.
"""
