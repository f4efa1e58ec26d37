"""The ``lostwax`` vendor interface, through which checkpoints are listed and deleted.

They belong to no node. By Ironic's default policy, only system administrators get here.
"""

from dataclasses import asdict
from typing import Any

from ironic.common import exception
from ironic.common.context import RequestContext
from ironic.drivers import base
from ironic.drivers.modules.redfish import vendor as redfish_vendor

from lostwax_ironic import client
from lostwax_ironic.errors import ServiceError
from lostwax_ironic.transfer import admission


class LostwaxVendor(redfish_vendor.RedfishVendorPassthru):
    """Redfish's methods, and one of the driver's own."""

    @base.driver_passthru(
        ["GET", "DELETE"],
        async_call=False,
        description="List the image service's checkpoints, or delete the one with this name.",
    )
    def checkpoints(self, context: RequestContext, http_method: str, **args: Any) -> dict[str, Any]:
        """Return the checkpoints, or those that are left."""
        try:
            service = client.connect()
            if http_method == "DELETE":
                service.delete_checkpoint(admission.checked_name(args.get("name")))
            return {"checkpoints": [*map(asdict, service.checkpoints(skip_damaged=True))]}
        except (ServiceError, exception.InvalidParameterValue) as error:
            # Only Ironic's own exceptions reach the API's caller with their text.
            raise exception.InvalidParameterValue(str(error)) from error
