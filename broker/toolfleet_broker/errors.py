"""The errors that a fleet raises. `ApprovalConflict` is in client/approval.py, beside what it carries."""

from collections.abc import Sequence

from toolfleet_registry.errors import ToolfleetError


class FleetUnavailable(ToolfleetError, ConnectionError):
    """Redis can't be reached, or refuses this client."""


class FleetFull(ToolfleetError):
    """A queue, or Redis's memory, is full. Nothing was stored; try again later."""


class FormatTooNew(ToolfleetError):
    """Redis holds data in a later release's format."""


class BatchTooLarge(ToolfleetError, ValueError):
    """The batch is past a limit. Nothing was stored."""


class KeyConflict(ToolfleetError, ValueError):
    """The key already names a batch of other calls."""


class BatchNotFound(ToolfleetError, LookupError):
    """No such batch: it never existed, its retention ended, or Redis lost it."""


class BatchUnfinished(ToolfleetError, ValueError):
    """The batch can't be deleted, because it has not ended."""


class ApprovalNotFound(ToolfleetError, LookupError):
    """No such approval."""


class InvalidEdit(ToolfleetError, ValueError):
    """The edited arguments were refused. The approval is still pending.

    `fields` has the path of each argument that is at fault, with what is wrong, where that is known.
    """

    def __init__(self, message: str, fields: Sequence[tuple[list[str | int], str]] = ()) -> None:
        super().__init__(message)
        self.fields = list(fields)


class ApprovalForbidden(ToolfleetError):
    """The approval's terms don't let this person decide it."""


class PermissionNotFound(ToolfleetError, LookupError):
    """No such remembered approval."""


class CallNotFound(ToolfleetError, LookupError):
    """No such call: it never existed, or it is no longer kept."""


class CallConflict(ToolfleetError):
    """The call's state does not allow this: it ended `ok`, has not ended, or needs a confirmation."""
