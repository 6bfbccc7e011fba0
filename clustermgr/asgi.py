"""What `clustermgr server` runs."""

import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "clustermgr.settings")
handler = get_wsgi_application()

from clustermgr.site.serving import Server  # noqa: E402  (it needs the apps loaded)

application = Server(handler, threads=settings.SERVER_THREADS)
