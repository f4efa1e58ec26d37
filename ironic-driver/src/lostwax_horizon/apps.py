"""The Django application."""

from importlib import import_module

from django.apps import AppConfig


class LostwaxConfig(AppConfig):
    name = "lostwax_horizon"

    def ready(self) -> None:
        """Import the view and the form, which register themselves with Horizon."""
        import_module(f"{self.name}.views")
        import_module(f"{self.name}.forms")
