"""The subcommands of `lostwax-lab`."""
