"""The Django application."""

from importlib import import_module

from django.apps import AppConfig


class LostwaxConfig(AppConfig):
    name = "lostwax_horizon"

    def ready(self) -> None:
        """Import the view, which registers itself with Horizon's REST API."""
        import_module(f"{self.name}.views")
