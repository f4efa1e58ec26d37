"""Errors that the command line prints as they are, with no stack trace."""


class LabError(Exception):
    """A failure whose text names the cause and, where there is one, the cure."""


class HostError(LabError):
    """This machine lacks a program, a file or a permission that the lab needs."""


class NotRunningError(LabError):
    """The lab, or a part of it, is not running."""


class ApiError(LabError):
    """One of the lab's HTTP services refused a request."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class DeployError(LabError):
    """A deployment failed."""


class TransferError(LabError):
    """A migration, a checkpoint, a snapshot or a restore did not end as it should."""


class GuestError(LabError):
    """A command in a guest failed."""


class TerraformError(LabError):
    """Terraform or OpenTofu failed."""


class WaitError(LabError):
    """An event did not happen in time."""
