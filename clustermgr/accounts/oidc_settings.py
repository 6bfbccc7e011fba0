"""The settings of OpenID Connect. Django's settings import this, so it imports no Django."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit

from clustermgr.core.errors import BadInput
from clustermgr.core.network import is_local

_PREFIX = "CLUSTERMGR_OIDC_"
_NAMES = ("ISSUER", "CLIENT_ID", "CLIENT_SECRET", "DOMAINS", "GROUPS")


@dataclass(frozen=True)
class Provider:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    domains: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    @property
    def host(self) -> str:
        return urlsplit(self.issuer).hostname or ""


def read(environ: Mapping[str, str]) -> Provider | None:
    given = {name: environ.get(_PREFIX + name, "").strip() for name in _NAMES}
    if not any(given.values()):
        return None
    for name in _NAMES[:3]:
        if not given[name]:
            raise BadInput(f"OpenID Connect also needs {_PREFIX}{name}.")
    issuer = given["ISSUER"]
    if not (issuer.startswith("https://") or (issuer.startswith("http://") and is_local(issuer))):
        raise BadInput(f'{_PREFIX}ISSUER is "{issuer}". It must be an https:// address.')
    domains = tuple(domain.lower().removeprefix("@") for domain in _words(given["DOMAINS"]))
    groups = _words(given["GROUPS"])
    if not (domains or groups):
        raise BadInput(
            f"Set {_PREFIX}DOMAINS or {_PREFIX}GROUPS, or anyone whom {issuer} knows could log in."
        )
    if not (find_spec("authlib") and find_spec("requests")):
        raise BadInput("OpenID Connect needs an extra: pip install 'clustermgr[oidc]'")
    return Provider(issuer, given["CLIENT_ID"], given["CLIENT_SECRET"], domains, groups)


def _words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))
