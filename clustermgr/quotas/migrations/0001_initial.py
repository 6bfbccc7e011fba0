import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

OWNED = """(
SELECT c.id, k.owner_id FROM jobs_container AS c
JOIN jobs_attempt AS t ON t.id = c.attempt_id
JOIN jobs_application AS j ON j.id = t.application_id
JOIN jobs_jobcluster AS k ON k.id = j.cluster_id
) AS owned"""
# A result counts as its owner's upload, so that one rule says whose a file is.
COUNT_WHAT_IS_KEPT = f"""
INSERT INTO jobs_storedfile_uploaders (storedfile_id, user_id)
SELECT DISTINCT file_id, owner_id FROM jobs_result JOIN {OWNED} ON owned.id = container_id
WHERE file_id IS NOT NULL
ON CONFLICT DO NOTHING;

INSERT INTO quotas_kept (user_id, output_bytes, file_bytes)
SELECT user_id, sum(output), sum(file) FROM (
    SELECT owner_id, octet_length(data), 0
    FROM jobs_outputchunk JOIN {OWNED} ON owned.id = container_id
  UNION ALL
    SELECT user_id, 0, size
    FROM jobs_storedfile_uploaders JOIN jobs_storedfile ON digest = storedfile_id
) AS kept (user_id, output, file)
GROUP BY user_id;

SET CONSTRAINTS ALL IMMEDIATE;
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("jobs", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Kept",
            fields=[
                ("user", models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name="+", serialize=False, to=settings.AUTH_USER_MODEL)),
                ("output_bytes", models.BigIntegerField()),
                ("file_bytes", models.BigIntegerField(help_text="Of the inputs and results that are theirs.")),
            ],
        ),
        migrations.RunSQL(COUNT_WHAT_IS_KEPT, migrations.RunSQL.noop),
    ]
