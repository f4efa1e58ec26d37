"""Horizon's Live Migrate form, for a cloud whose nodes all belong to one compute service."""

from typing import Any

from django.utils.translation import gettext_lazy as _
from openstack_dashboard.api import base
from openstack_dashboard.dashboards.admin.instances import forms, views

_AUTOMATIC = "AUTO_SCHEDULE"


class LiveMigrateForm(forms.LiveMigrateForm):  # type: ignore[misc]
    def populate_host_choices(self, request: Any, initial: dict[str, Any]) -> Any:
        """With no other host Horizon offers nothing, though the one host may have other nodes."""
        choices = super().populate_host_choices(request, initial)
        if _AUTOMATIC in dict(choices) or not base.is_service_enabled(request, "baremetal"):
            return choices
        return [(_AUTOMATIC, _("Automatically schedule new node."))]


views.LiveMigrateView.form_class = LiveMigrateForm
