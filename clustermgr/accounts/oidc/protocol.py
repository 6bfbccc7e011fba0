"""The authorization code flow, with PKCE. Authlib checks the state, the nonce and the ID token."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from django.http import HttpRequest, HttpResponse

from clustermgr.accounts.oidc_settings import Provider
from clustermgr.core.errors import Forbidden, Unreachable

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 10


def send_to(provider: Provider, request: HttpRequest, back: str) -> HttpResponse:
    client, scopes = _client(provider), ["openid", "email", "profile"]
    with _talking_to(provider):
        # Some providers give groups only to this scope, and others refuse it as unknown.
        if provider.groups and "groups" in client.load_server_metadata().get(
            "scopes_supported", ()
        ):
            scopes.append("groups")
        return client.authorize_redirect(request, back, scope=" ".join(scopes))


def claims_from(provider: Provider, request: HttpRequest) -> dict[str, Any]:
    """Of the person whom the provider has just sent back."""
    client = _client(provider)
    with _talking_to(provider):
        token = client.authorize_access_token(request)
        if not (claims := token.get("userinfo")) or "id_token" not in token:
            raise Forbidden(f"{provider.host} sent no ID token.")
        # Some providers keep these out of the ID token.
        wanted = {"email", "email_verified", *(["groups"] if provider.groups else [])}
        if wanted <= claims.keys() or "userinfo_endpoint" not in client.load_server_metadata():
            return dict(claims)
        more = client.userinfo(token=token)
        return {**more, **claims} if more.get("sub") == claims["sub"] else dict(claims)


@cache
def _client(provider: Provider) -> Any:
    """It keeps the provider's description and keys."""
    from authlib.integrations.django_client import OAuth  # late: it is an extra

    return OAuth().register(
        "provider",
        client_id=provider.client_id,
        client_secret=provider.client_secret,
        server_metadata_url=f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"code_challenge_method": "S256", "default_timeout": TIMEOUT_SECONDS},
    )


@contextmanager
def _talking_to(provider: Provider) -> Iterator[None]:
    from authlib.common.errors import AuthlibBaseError
    from requests import RequestException

    try:
        yield
    except AuthlibBaseError as error:
        # Its description may come from the address, where anyone can write one.
        log.warning("A login through %s failed: %r", provider.issuer, str(error)[:300])
        raise Forbidden(
            f"The login through {provider.host} was refused, or is too old. Start it again. "
            "The server's log has the cause."
        ) from None
    except (RequestException, ValueError) as error:
        log.warning("%s gave no usable answer: %s", provider.issuer, error)
        raise Unreachable(
            f"{provider.host} gave no usable answer. The server's log has the cause."
        ) from None
