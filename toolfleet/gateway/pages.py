"""The console and the API reference: fixed files that contain no data, so they need no token."""

from pathlib import Path

from starlette.responses import Response
from starlette.routing import Route

_FOLDER = Path(__file__).with_name("static")
_PAGES = {"console.html": "/", "reference.html": "/docs"}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "cache-control": "no-cache",
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def fixed_route(path: str, content: bytes, media_type: str) -> Route:
    return Route(path, Response(content, headers=_HEADERS, media_type=media_type), methods=["GET"])


def page_routes() -> list[Route]:
    return [
        fixed_route(
            _PAGES.get(file.name, f"/static/{file.relative_to(_FOLDER)}"), file.read_bytes(), media_type
        )
        for suffix, media_type in _MEDIA_TYPES.items()
        for file in _FOLDER.rglob(f"*{suffix}")
    ]
