"""What stands between the network and the pages: the Host check, and the security headers."""

import re
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sagafold.domain.errors import InvalidArgument

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")

_HOST = re.compile(r"(?P<name>[a-z0-9._-]+|\[[0-9a-f:.]+\])(?P<port>:[0-9]+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_REFUSAL = (
    "The inspector does not answer to this host name. "
    "To serve it under another, pass allowed_hosts= to create_app.\n"
)


def host_names(given: Iterable[str]) -> frozenset[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        match = _HOST.fullmatch(name.lower()) if isinstance(name, str) else None
        if not match or match["port"]:
            raise InvalidArgument(
                f"allowed_hosts takes exact host names with no scheme or port, not {name!r:.80}"
            )
    return frozenset(name.lower() for name in names)


class Guard:
    """Without the Host check, any web page could read the store by rebinding its own name."""

    def __init__(self, app: ASGIApp, hosts: frozenset[str]) -> None:
        self._app, self._hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        host = _HOST.fullmatch(Headers(scope=scope).get("host", "").lower())
        known = host is not None and host["name"] in self._hosts
        app = self._app if known else PlainTextResponse(_REFUSAL, 400)
        await app(scope, receive, send_with_headers)
