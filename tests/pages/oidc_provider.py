"""A real OpenID Connect provider on loopback: django-oauth-toolkit.

    python oidc_provider.py FOLDER CALLBACK

It prints its port. Whoever visits is logged in as the claims in their `claims` query parameter.
"""

import json
import sys
from wsgiref.simple_server import make_server

import django
from django.conf import settings
from jwcrypto.jwk import JWK

folder, callback = sys.argv[1:]
settings.configure(
    SECRET_KEY="of a provider that only tests use",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/provider"}},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
    MIGRATION_MODULES=dict.fromkeys(("auth", "contenttypes", "oauth2_provider")),
    MIDDLEWARE=[f"{__name__}.log_in"],
    OAUTH2_PROVIDER={
        "OIDC_ENABLED": True,
        "OIDC_RSA_PRIVATE_KEY": JWK.generate(kty="RSA").export_to_pem(True, None).decode(),
        "OAUTH2_VALIDATOR_CLASS": f"{__name__}.Validator",
        "PKCE_REQUIRED": True,
        "SCOPES": dict.fromkeys(("openid", "email", "profile", "groups"), ""),
    },
)
django.setup()

from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.urls import include, path  # noqa: E402
from oauth2_provider.models import Application  # noqa: E402
from oauth2_provider.oauth2_validators import OAuth2Validator  # noqa: E402

CLAIMS = {}


def log_in(get_response):
    def middleware(request):
        if "claims" in request.GET:
            claims = json.loads(request.GET["claims"])
            request.user, _ = User.objects.get_or_create(username=claims["sub"])
            CLAIMS[request.user.username] = claims
        return get_response(request)

    return middleware


class Validator(OAuth2Validator):
    oidc_claim_scope = OAuth2Validator.oidc_claim_scope | {"groups": "groups"}

    def get_additional_claims(self, request):
        return CLAIMS[request.user.username]


urlpatterns = [path("", include("oauth2_provider.urls", namespace="oauth2_provider"))]
call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
Application.objects.create(
    client_id="cluster",
    client_secret="its secret",
    hash_client_secret=False,
    client_type="confidential",
    authorization_grant_type="authorization-code",
    algorithm="RS256",
    redirect_uris=callback,
    skip_authorization=True,
)
with make_server("127.0.0.1", 0, get_wsgi_application()) as server:
    print(server.server_port, flush=True)
    server.serve_forever()
