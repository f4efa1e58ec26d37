"""An emulated server, and the probes that look at it from outside."""
