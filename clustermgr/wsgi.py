"""What `manage.py runserver` runs: the same application, behind a WSGI server's threads."""

from typing import Any, cast

from a2wsgi import ASGIMiddleware

from clustermgr import asgi

application = ASGIMiddleware(cast(Any, asgi.application))
