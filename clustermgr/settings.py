"""Django settings. Everything that varies comes from the environment."""

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

from clustermgr.accounts import oidc_settings
from clustermgr.launcher import environment, logs
from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres
from clustermgr.notifications.services import SERVICES
from clustermgr.site import api_settings

# The apps lie beside this package in a checkout. A wheel keeps them inside it and off the path,
# where they would shadow a user's own `jobs` folder.
_PACKAGE = Path(__file__).resolve().parent
APPS_ROOT = _PACKAGE / "apps" if (_PACKAGE / "apps").is_dir() else _PACKAGE.parent
sys.path.insert(0, str(APPS_ROOT))

HOME = Home.find()

DEBUG = environment.flag("CLUSTERMGR_DEBUG")
PUBLIC_READ = environment.flag("CLUSTERMGR_PUBLIC_READ")
# Seconds of silence, while a server was listening, after which a node is LOST.
NODE_TIMEOUT_SECONDS = environment.number("CLUSTERMGR_NODE_TIMEOUT_SECONDS", 600, least=1)
SERVER_THREADS = environment.server_threads()
# Ended jobs are pruned past any of these three. Zero turns one off.
RETENTION_DAYS = environment.number("CLUSTERMGR_RETENTION_DAYS", 90)
RETENTION_JOBS = int(environment.number("CLUSTERMGR_RETENTION_JOBS", 5_000_000))
RETENTION_MIB = environment.size("CLUSTERMGR_RETENTION_SIZE", "50G")
# What one user may keep. By default, more than retention leaves to everyone. Zero turns one off.
_QUOTA = f"{max(2 * RETENTION_MIB, 100 * 1024)}M"
OUTPUT_QUOTA_MIB = environment.size("CLUSTERMGR_OUTPUT_QUOTA", _QUOTA)
FILES_QUOTA_MIB = environment.size("CLUSTERMGR_FILES_QUOTA", _QUOTA)
_FLOOR = "CLUSTERMGR_FREE_FLOOR"
FREE_FLOOR_MIB = environment.size(_FLOOR, "") if environment.text(_FLOOR) else None
HAS_PRIVATE_DATABASE = not environment.text("DATABASE_URL")

SENDS_MAIL = bool(environment.text("EMAIL_URL"))
vars().update(environment.mail())
NOTIFY_SERVICES = environment.words("CLUSTERMGR_NOTIFY_SERVICES", SERVICES)
NOTIFY_HOSTS = environment.hosts("CLUSTERMGR_NOTIFY_HOSTS")

# Where agents and clients reach the server, and the SHA-256 of its certificate if they must pin it.
SERVER_URL, CERTIFICATE_PIN = environment.server_address(HOME)

SECRET_KEY = environment.text("CLUSTERMGR_SECRET_KEY") or HOME.secret()
# Links are built from SERVER_URL, never from the Host header, and a lab's head node has many names.
ALLOWED_HOSTS = ["*"]
CSRF_TRUSTED_ORIGINS = [SERVER_URL]
if SERVER_URL.startswith("https:"):
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    # Behind a proxy, this machine's own agent and command line still come in directly.
    SECURE_REDIRECT_EXEMPT = [r"^(agent|api|healthz|metrics|ws)\b"]
    SECURE_HSTS_SECONDS = 3600
    # The other hosts of the domain are not ours to speak for.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]
elif urlsplit(SERVER_URL).hostname == "127.0.0.1":
    # These four ask for TLS, and here no byte leaves the machine.
    SILENCED_SYSTEM_CHECKS = ["security.W004", "security.W008", "security.W012", "security.W016"]

# Each of the server's threads keeps one connection. A pool is slower to recover: after a restart
# of PostgreSQL it doubles its pause for every dead connection that it finds.
DATABASES = {
    "default": {
        **environment.database(default_url=lambda: Postgres(HOME).url),
        "ENGINE": "clustermgr.web.database",
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

MEDIA_ROOT = HOME.storage
FILE_UPLOAD_TEMP_DIR = HOME.folder("uploads")
FILE_UPLOAD_PERMISSIONS = 0o600
FILE_UPLOAD_DIRECTORY_PERMISSIONS = 0o700
DATA_UPLOAD_MAX_MEMORY_SIZE = None  # web.limits bounds each route's body

LOGGING = logs.LOGGING

INSTALLED_APPS = [
    "django.contrib.admin.apps.SimpleAdminConfig",  # see urls.py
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
    "clustermgr.notifications",
    "clustermgr.quotas",
    "clustermgr.web",
    "nodes",
    "jobs",
    "scheduler",
    "clustermgr.dags",
    "clustermgr.samples",
    "clustermgr.schedules",
    "clustermgr.tunnels",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "clustermgr.web.middleware.GuardMiddleware",
    "clustermgr.web.middleware.past_the_rest_with_a_token",
    "clustermgr.yarn.middleware.hadoop_cookie",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "csp.middleware.CSPMiddleware",
    "clustermgr.web.zones.ReaderZoneMiddleware",
]

ROOT_URLCONF = "clustermgr.urls"
WSGI_APPLICATION = "clustermgr.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [APPS_ROOT / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "clustermgr.site.overview.in_context",
            ],
        },
    },
]

OIDC = oidc_settings.read(os.environ)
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

REST_FRAMEWORK = api_settings.REST_FRAMEWORK
SPECTACULAR_SETTINGS = api_settings.SPECTACULAR_SETTINGS
