# Apart from 0002, as PostgreSQL cannot index a table whose deferred checks are still to run.
from django.db import migrations

MARK_VACATED = """
UPDATE jobs_jobgroup AS g SET vacated = true FROM jobs_jobcluster AS k
WHERE k.id = g.cluster_id AND k.queue_id <> g.queue_id
  AND (SELECT id FROM jobs_application WHERE group_id = g.id LIMIT 1) IS NULL
"""
# Only a later dependent asks, and at worst it waits a moment for files that there are none of.
PRESUME_RESULTS = """
UPDATE jobs_jobcluster SET has_results = true
WHERE ended_at IS NULL AND spec_json ->> 'transfer' <> 'never'
"""


class Migration(migrations.Migration):
    dependencies = [("jobs", "0002_release_1_1")]

    operations = [migrations.RunSQL([MARK_VACATED, PRESUME_RESULTS], migrations.RunSQL.noop)]
