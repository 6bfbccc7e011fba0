import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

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

    dependencies = [
        ('jobs', '0001_initial'),
    ]

    operations = [
        migrations.AddField(
            model_name='jobcluster',
            name='sources',
            field=models.JSONField(blank=True, help_text='Where its inputs were read, until they are up to date.', null=True),
        ),
        migrations.AddField(
            model_name='application',
            name='not_before',
            field=models.DateTimeField(blank=True, help_text='The end of a back-off.', null=True),
        ),
        migrations.AddField(
            model_name='application',
            name='notes',
            field=django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), blank=True, null=True, size=None),
        ),
        migrations.AddField(
            model_name='attempt',
            name='group',
            field=models.ForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='jobs.jobgroup'),
        ),
        migrations.AddField(
            model_name='attempt',
            name='moves',
            field=models.JSONField(blank=True, help_text='The time and the id of each queue that it left.', null=True),
        ),
        migrations.AddField(
            model_name='container',
            name='notes',
            field=django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), blank=True, null=True, size=None),
        ),
        migrations.AddField(
            model_name='dependency',
            name='awaits_delivery',
            field=models.BooleanField(default=False, help_text="The other's results must also be home."),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='awaits_inputs',
            field=models.BooleanField(default=False, help_text='Its follower is to send them.'),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='delivered_at',
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='delivered_event',
            field=models.PositiveIntegerField(default=0, help_text='They are, up to this one.'),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='delivery_problem',
            field=models.TextField(blank=True, default=''),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='followed',
            field=models.BooleanField(default=False, help_text='Its follower says when they are home.'),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='has_notes',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='has_results',
            field=models.BooleanField(default=False, help_text='Its jobs left files to fetch.'),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='set_aside',
            field=models.TextField(blank=True, default='', help_text='What failed in its policies, dependencies or lifetime.'),
        ),
        migrations.AddField(
            model_name='jobgroup',
            name='vacated',
            field=models.BooleanField(default=False, help_text='It was empty after the last move.'),
        ),
        migrations.AddIndex(
            model_name='application',
            index=models.Index(condition=models.Q(('not_before__isnull', False)), fields=['not_before'], name='job_backing_off'),
        ),
        migrations.RunSQL([MARK_VACATED, PRESUME_RESULTS], migrations.RunSQL.noop),
    ]
