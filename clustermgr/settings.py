"""Django settings. Everything that varies comes from the environment."""

from pathlib import Path

import environ

from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres

env = environ.Env()
PACKAGE_ROOT = Path(__file__).resolve().parent.parent

HOME = Home.find()

SECRET_KEY = env.str("CLUSTERMGR_SECRET_KEY", "") or HOME.secret()
ALLOWED_HOSTS = ["*"]

# Where agents and clients reach the server, and the SHA-256 of its certificate if they must pin it.
SERVER_URL = env.str("CLUSTERMGR_SERVER_URL", "http://127.0.0.1:8088")
CERTIFICATE_PIN = env.str("CLUSTERMGR_CERTIFICATE_PIN", "") or None

# Each of the server's threads keeps one connection. A pool is slower to recover: after a restart
# of PostgreSQL it doubles its pause for every dead connection that it finds.
SERVER_THREADS = env.int("CLUSTERMGR_SERVER_THREADS", 8)
DATABASES = {
    "default": {
        **env.db_url_config(env.str("DATABASE_URL", "") or Postgres(HOME).url),
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
    }
}
MEDIA_ROOT = HOME.storage
FILE_UPLOAD_PERMISSIONS = 0o600
FILE_UPLOAD_DIRECTORY_PERMISSIONS = 0o700
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Seconds of silence, while a server was listening, after which a node is LOST.
NODE_TIMEOUT_SECONDS = env.float("CLUSTERMGR_NODE_TIMEOUT_SECONDS", 600)
PUBLIC_READ = env.bool("CLUSTERMGR_PUBLIC_READ", False)

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_filters",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "clustermgr.accounts",
    "clustermgr.web",
    "nodes",
    "jobs",
    "scheduler",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "csp.middleware.CSPMiddleware",
]

ROOT_URLCONF = "clustermgr.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [PACKAGE_ROOT / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]

LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/cluster"
LOGOUT_REDIRECT_URL = "login"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "img-src": ["'self'", "data:"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
        "object-src": ["'none'"],
    },
}

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
TIME_ZONE = "UTC"
USE_I18N = False

REST_FRAMEWORK: dict[str, object] = {}
SPECTACULAR_SETTINGS: dict[str, object] = {}
