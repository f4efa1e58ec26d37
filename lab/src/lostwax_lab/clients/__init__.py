"""Clients of the lab's HTTP services. They work only inside its network."""
