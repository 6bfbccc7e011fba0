"""How large a request may be."""

from django.http import HttpRequest

MIB = 2**20
MAX_JSON_DEPTH = 32
# Bodies up to this size are read from anyone, and kept in memory.
SMALL_BODY_BYTES = 1 * MIB
MAX_BODY_BYTES = 4 * MIB
MAX_FILE_BYTES = 2**40
FILE_ROUTES = ("/api/v1/files/", "/agent/files/")
_LARGER_BODIES = {
    "/api/v1/job-clusters": 256 * MIB,
    "/api/v1/dags": 32 * MIB,
    "/agent/sync": 64 * MIB,
}


def body_limit(method: str, path: str) -> int:
    if method not in ("POST", "PUT"):
        return MAX_BODY_BYTES
    if method == "PUT" and path.startswith(FILE_ROUTES):
        return MAX_FILE_BYTES
    limits = (limit for prefix, limit in _LARGER_BODIES.items() if path.startswith(prefix))
    return next(limits, MAX_BODY_BYTES)


def declared_length(request: HttpRequest) -> int:
    length = str(request.META.get("CONTENT_LENGTH", ""))
    return int(length) if length.isdecimal() else 0
