"""``GET api/lostwax/disk-copies/?instance=UUID&instance=...``, which the pages poll.

Horizon's own views never wait for Ironic, and all that a node says passes through the templates'
escaping.
"""

import logging
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.template.loader import render_to_string
from django.views import generic
from openstack_dashboard.api import base
from openstack_dashboard.api.rest import urls, utils
from oslo_utils import uuidutils

from lostwax_horizon.nodes import Ironic, IronicUnavailable
from lostwax_horizon.status import DiskCopy

LOG = logging.getLogger(__name__)

_SERVICE = "baremetal"


@urls.register
class DiskCopies(generic.View):
    url_regex = r"lostwax/disk-copies/$"

    @utils.ajax()
    def get(self, request: Any) -> dict[str, object]:
        """For each instance that has a copy, the HTML of its row and of its overview."""
        instances = set(request.GET.getlist("instance"))
        if not all(map(uuidutils.is_uuid_like, instances)):
            raise utils.AjaxError(HTTPStatus.BAD_REQUEST, "Each instance must be a UUID.")
        if not base.is_service_enabled(request, _SERVICE):
            return {"copies": {}}
        verify = not settings.OPENSTACK_SSL_NO_VERIFY and (settings.OPENSTACK_SSL_CACERT or True)
        ironic = Ironic(base.url_for(request, _SERVICE), request.user.token.id, verify)
        try:
            nodes = ironic.nodes_of(instances)
        except IronicUnavailable as error:
            LOG.warning("%s", error)
            raise utils.AjaxError(
                HTTPStatus.SERVICE_UNAVAILABLE, "The bare metal service does not answer."
            ) from error
        now = datetime.now(UTC)
        copies = {instance: DiskCopy.of(node, now) for instance, node in nodes.items()}
        return {"copies": {instance: _render(copy) for instance, copy in copies.items() if copy}}


def _render(copy: DiskCopy) -> dict[str, object]:
    return {
        "settled": copy.settled,
        "row": render_to_string("lostwax/row.html", {"copy": copy}),
        "overview": render_to_string("lostwax/overview.html", {"copy": copy}),
    }
