"""Base servers: the shipped `lostwax-board`, with `lostwax-card` in place of each compute board."""
