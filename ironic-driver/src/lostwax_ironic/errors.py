"""The driver's errors. Ironic shows their text in ``last_error`` or as a validation result."""

from ironic.common import exception


class BadOption(exception.InvalidParameterValue):
    """The conductor's configuration is missing something."""

    _msg_fmt = "In the conductor's configuration, %(option)s %(problem)s"


class BadField(exception.InvalidParameterValue):
    """A field of the node has no usable value."""

    _msg_fmt = "%(field)s %(problem)s"


class Unsupported(exception.InvalidParameterValue):
    """The node asks for something that Lostwax cannot do."""

    _msg_fmt = "Lostwax does not support %(what)s: %(cure)s"


class CannotFallBack(exception.InvalidParameterValue):
    """The node cannot stream, and ``autodetect``'s next interface refuses it too."""

    _msg_fmt = "%(reason)s. The deploy interface %(name)s cannot take over: %(problem)s"


class FormatNotPermitted(exception.InvalidParameterValue):
    """The operator does not allow the image's format."""

    _msg_fmt = (
        "The image's format is %(format)s, but [conductor]permitted_image_formats has only "
        "%(permitted)s: convert the image with qemu-img"
    )


class CopyInProgress(exception.InvalidParameterValue):
    """The operation would boot a half-filled disk's node from something else."""

    _msg_fmt = (
        "Cannot %(action)s while the node's disk is still being filled: "
        "try again when driver_internal_info/lostwax_phase is 'complete'"
    )


class Fenced(exception.InvalidParameterValue):
    """The operation could start a fenced instance without its fence."""

    _msg_fmt = "Cannot %(action)s, because the instance is fenced: %(cure)s"


class ServiceError(exception.IronicException):
    """A call to the image service failed."""


class ServiceUnreachable(ServiceError):
    """The image service gave no answer. Trying again may help."""

    _msg_fmt = (
        "Cannot reach the image service at %(url)s (%(reason)s): "
        "check that lostwax-images is running, and [lostwax]api_url"
    )

    def __init__(self, *, url: str, reason: str) -> None:
        super().__init__(url=url, reason=reason)
        self.url, self.reason = url, reason


class ServiceUntrusted(ServiceError):
    """The image service's certificate does not verify."""

    _msg_fmt = (
        "The certificate of the image service at %(url)s is not trusted (%(reason)s): "
        "check [lostwax]api_url and [lostwax]api_ca_file"
    )

    def __init__(self, *, url: str, reason: str) -> None:
        super().__init__(url=url, reason=reason)
        self.url, self.reason = url, reason


class ServiceRefused(ServiceError):
    """The image service answered with an error."""

    _msg_fmt = "The image service refused to %(action)s: %(reason)s"


class ServiceFailed(ServiceRefused):
    """The image service has trouble of its own. Another replica may not."""

    def __init__(self, *, action: str, url: str, reason: str) -> None:
        super().__init__(action=action, reason=reason)
        self.url, self.reason = url, reason


class Unbootable(ServiceRefused):
    """The image is not one that UEFI boots from a disk view."""


class NotFound(ServiceRefused):
    """The image service has no such image or deployment."""


class Conflict(ServiceRefused):
    """The request does not fit the state of the image or deployment."""


class DownloadFailed(exception.IronicException):
    """The conductor could not fetch a small file."""

    _msg_fmt = "Cannot download the %(what)s from %(url)s: %(reason)s"


class ImportFailed(exception.IronicException):
    """The image service could not take in the image."""

    _msg_fmt = "The image service could not import %(image)s: %(reason)s"


class BadConfigDrive(exception.IronicException):
    """The config drive cannot be written to a partition."""

    _msg_fmt = (
        "The config drive %(problem)s: pass a JSON object, a gzipped and base64-encoded "
        "ISO 9660 or FAT image, or the URL of one"
    )


class MediaFailed(exception.IronicException):
    """The boot media could not be made, published or inserted."""

    _msg_fmt = "Cannot %(action)s the boot media: %(reason)s"


class NeutronFailed(exception.NetworkError):
    """A call to Neutron failed."""

    _msg_fmt = "Neutron could not %(action)s: %(reason)s"


class BadProvisioningNetwork(exception.NetworkError):
    """A hypervisor could not reach the image service from the provisioning network."""

    _msg_fmt = "The provisioning network %(problem)s: %(cure)s"


class BootDeviceNotKept(exception.IronicException):
    """The BMC accepted a boot override but does not show it."""

    _msg_fmt = (
        "The BMC was told to boot from %(device)s at every start, but reports %(actual)s: "
        "Lostwax needs a BMC that keeps a continuous boot override"
    )


class MediaInUse(exception.InvalidParameterValue):
    """The operation would take the hypervisor out of the node's virtual CD drive."""

    _msg_fmt = (
        "The virtual CD holds the hypervisor, through which this instance boots: "
        "use another kind of drive, or wait until the hypervisor has left"
    )


class PowerTimeout(exception.IronicException):
    """The BMC accepted a power request, but the node has not followed."""

    _msg_fmt = "The node is not %(wanted)s after %(seconds)s s: check its BMC, or raise %(limit)s"


class HypervisorUntrusted(exception.IronicException):
    """The node's firmware would not start the hypervisor."""

    _msg_fmt = "Secure Boot would refuse the hypervisor, since %(path)s %(problem)s: %(cure)s"


class Refused(exception.InvalidParameterValue):
    """A transfer cannot be, and nothing has been changed for it."""

    _msg_fmt = "%(problem)s: %(cure)s"


class TransferInProgress(exception.InvalidParameterValue):
    """The operation would get in the way of a migration, checkpoint, snapshot or restore."""

    _msg_fmt = "Cannot %(action)s during a transfer: see properties/lostwax_transfer"


class NoTransfer(exception.IronicException):
    """The node's transfer has ended."""

    _msg_fmt = "Node %(node)s has no part in a transfer"


class MacNotSet(exception.IronicException):
    """The BMC does not let a NIC's address be changed."""

    _msg_fmt = "The BMC of node %(node)s cannot set the MAC address %(address)s (%(reason)s)"
