"""Exit codes."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    """A call did not end `ok`, a check found a problem, or a worker could not go on."""
    BAD_INPUT = 2
    UNAVAILABLE = 3
    """Redis is out of reach, full, or in a later format."""
    NOT_FOUND = 4
    CONFLICT = 5
    STILL_RUNNING = 6
    FORBIDDEN = 7
    """This person may not decide the approval."""


def exit_code_for(error: Exception) -> Exit | None:
    """The code of an error that a message explains in full, or None for one that needs its traceback."""
    from toolfleet_broker import errors
    from toolfleet_broker.client.approval import ApprovalConflict
    from toolfleet_registry.errors import ToolfleetError

    kinds: tuple[tuple[tuple[type[Exception], ...], Exit], ...] = (
        ((errors.FleetUnavailable, errors.FleetFull, errors.FormatTooNew), Exit.UNAVAILABLE),
        (
            (errors.BatchNotFound, errors.ApprovalNotFound, errors.PermissionNotFound, errors.CallNotFound),
            Exit.NOT_FOUND,
        ),
        (
            (ApprovalConflict, errors.KeyConflict, errors.BatchUnfinished, errors.CallConflict),
            Exit.CONFLICT,
        ),
        ((errors.ApprovalForbidden,), Exit.FORBIDDEN),
        ((TimeoutError,), Exit.STILL_RUNNING),
        ((ToolfleetError, ValueError, OSError), Exit.BAD_INPUT),
    )
    return next((code for kind, code in kinds if isinstance(error, kind)), None)
