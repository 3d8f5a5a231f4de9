"""Who is calling. A caller is `key:NAME`, `address:NETWORK` on a public server, or `local` on a private one."""

import hashlib
import hmac
import ipaddress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from lowerdeck.server.problems import refusal_response
from lowerdeck.settings import Settings
from lowerdeck.workers.intake import Refusal

LOCAL = "local"


def needs_key(path: str) -> bool:
    return path.startswith("/v1/") or path == "/metrics"


def has_key(caller: str) -> bool:
    return caller.startswith("key:")


def may_see(caller: str, owner: str) -> bool:
    """Without keys the id alone is the secret, since an address may change while a job runs."""
    return caller == owner or not (has_key(caller) or has_key(owner))


class Authenticator:
    """Sets `scope["caller"]`, or refuses the request."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._public = settings.public
        self._keys = {name: _digest(secret.get_secret_value()) for name, secret in settings.api_keys.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if needs_key(scope["path"]):
            try:
                scope["caller"] = self._identify(scope)
            except Refusal as refusal:
                answer = refusal_response(refusal)
        await answer(scope, receive, send)

    def _identify(self, scope: Scope) -> str:
        if self._keys:
            scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() == "bearer":
                return self._owner_of(token.strip())
            if not self._public or scope["path"] == "/metrics":
                raise Refusal(401, "this server needs an API key; send it as the header 'Authorization: Bearer KEY'")
        return f"address:{_network(scope['client'][0] if scope.get('client') else '')}" if self._public else LOCAL

    def _owner_of(self, token: str) -> str:
        digest = _digest(token)
        names = [name for name, known in self._keys.items() if hmac.compare_digest(digest, known)]
        if not names:
            raise Refusal(401, "the API key is not one that this server knows")
        return f"key:{names[0]}"


def _digest(secret: str) -> bytes:
    """Digests have one length, so the comparison takes constant time."""
    return hashlib.sha256(secret.encode()).digest()


def _network(host: str) -> str:
    """One IPv6 subscriber has a whole /64."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv6Address):
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address)
