from datetime import timedelta

from django.db import migrations
from django.utils import timezone

# An invitation's link and its code were made one after the other, in one request.
TOGETHER = timedelta(seconds=1)


def end_stale_links(apps, schema_editor):
    """1.0.0 left a one-time link live after a newer one was made, or a password was set."""
    links = apps.get_model("accounts", "Token").objects.filter(kind="link")
    for user in apps.get_model("auth", "User").objects.filter(pk__in=links.values("user")):
        own = links.filter(user=user)
        newest = list(own.order_by("-pk")[:2])
        # When a password was set is not recorded, so any link may be older than it.
        has_password = user.password and not user.password.startswith("!")
        kept = [
            link.pk
            for link in newest
            if user.is_active
            and not has_password
            and link.name == newest[0].name
            and newest[0].created_at - link.created_at < TOGETHER
        ]
        own.filter(revoked_at=None).exclude(pk__in=kept).update(revoked_at=timezone.now())


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial")]

    operations = [migrations.RunPython(end_stale_links, migrations.RunPython.noop)]
