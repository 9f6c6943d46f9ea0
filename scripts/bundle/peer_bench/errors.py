"""Exit statuses, which are moe-conform's, and the error that carries one."""

FAILED = 1
BAD_USAGE = 2
CANNOT_RUN = 3


class Stop(Exception):
    """Ends the run with a message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def summarize(error: Exception) -> str:
    """One line, since PyTorch's compiler writes pages."""
    lines = str(error).strip().splitlines()
    return ": ".join([type(error).__name__, *lines[:1]])
