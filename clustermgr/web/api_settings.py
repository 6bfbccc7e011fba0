"""The settings of Django REST framework and of its OpenAPI schema."""

from clustermgr.core.version import VERSION

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "clustermgr.accounts.authentication.TokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["clustermgr.accounts.permissions.IsUser"],
    "DEFAULT_PARSER_CLASSES": ["clustermgr.web.parsers.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["clustermgr.web.renderers.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "clustermgr.web.parsers.Negotiation",
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_PAGINATION_CLASS": "clustermgr.web.paging.Paging",
    "DEFAULT_METADATA_CLASS": None,
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "clustermgr.web.errors.exception_handler",
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
    "URL_FORMAT_OVERRIDE": None,
}

SPECTACULAR_SETTINGS = {
    "TITLE": "clustermgr",
    "VERSION": VERSION,
}
