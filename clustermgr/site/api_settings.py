"""The settings of Django REST framework and of its OpenAPI schema."""

from clustermgr.core.version import VERSION

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "clustermgr.control.job_tokens.JobTokenAuthentication",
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
    "DEFAULT_SCHEMA_CLASS": "clustermgr.web.schema.AutoSchema",
    "EXCEPTION_HANDLER": "clustermgr.web.errors.exception_handler",
    "DATETIME_FORMAT": None,  # the renderer writes ISO 8601 itself, and faster
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
    "URL_FORMAT_OVERRIDE": None,
}

SPECTACULAR_SETTINGS = {
    "TITLE": "clustermgr",
    "DESCRIPTION": "Submit, follow and manage batch jobs. Send a token as `Authorization: Bearer`. "
    "Name a job as `12.3` or by its YARN id. Lists come in pages: follow `next`.",
    "VERSION": VERSION,
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "PREPROCESSING_HOOKS": ["clustermgr.web.schema.only_our_api"],
    # Each enum stays beside its field, where no names can clash.
    "POSTPROCESSING_HOOKS": ["drf_spectacular.hooks.postprocess_schema_enum_id_removal"],
    "ENUM_GENERATE_CHOICE_DESCRIPTION": False,
}
