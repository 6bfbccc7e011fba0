"""What `manage.py runserver` runs. Here a long poll keeps its thread while it waits."""

import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "clustermgr.settings")
handler = get_wsgi_application()

from clustermgr.site.blocking import BlockingServer  # noqa: E402  (it needs the apps loaded)

application = BlockingServer(handler)
