"""The errors that become HTTP responses."""

STATUS_BY_CODE = {
    "unauthorised": 401,
    "unknown_id": 404,
    "unknown_experiment": 404,
    "timeout": 408,
    "conflict": 409,
    "too_large": 413,
    "invalid": 422,
    "unavailable": 503,
}


class RequestError(ValueError):
    """A rejected request, which changed nothing. `code` is a key of `STATUS_BY_CODE`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class DatabaseError(OSError):
    """The database cannot be reached, read or written."""
