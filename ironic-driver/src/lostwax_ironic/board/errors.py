"""What can go wrong between the conductor and a base server."""

from ironic.common import exception


class BaseError(exception.IronicException):
    """A call to a base server failed."""


class BaseUnreachable(BaseError):
    """No answer came, so a change may or may not have been made."""

    _msg_fmt = (
        "Cannot reach the base server to %(action)s (%(reason)s): "
        "check that lostwax-board is running, and the node's driver_info"
    )


class NotABase(BaseError):
    """The node's Redfish system is some other maker's."""

    _msg_fmt = (
        "%(path)s is not a slot of lostwax-board: check driver_info/redfish_address, "
        "or give a server with its own disks the hardware type lostwax"
    )


class BaseRefused(BaseError):
    """The base server answered with an error."""

    _msg_fmt = "The base server refused to %(action)s: %(reason)s"


class BaseConflict(BaseRefused):
    """The request does not fit the state of the slot or the volume."""


class NoSuchResource(BaseRefused):
    """The base server has no such volume or slot."""


class EraseTimeout(exception.IronicException):
    """A deleted volume is not blank yet."""

    _msg_fmt = (
        "The base server has not erased the volume %(volume)s within %(seconds)s s "
        "([lostwax]erase_timeout). It goes on: see its log, and repeat the request"
    )


class VolumeTooSmall(exception.InvalidParameterValue):
    """The image leaves no room on the volume that the node would get."""

    _msg_fmt = (
        "A volume of %(volume)s MiB is too small for the image of %(image)s MiB, its config drive "
        "and its fill map: raise the node's properties/local_gb"
    )
