import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('jobs', '0001_initial'),
        ('nodes', '0002_silence_and_suspicion'),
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
            field=models.DateTimeField(blank=True, help_text='It is deferred until then.', null=True),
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
        migrations.AddField(
            model_name='application',
            name='start_by',
            field=models.DateTimeField(blank=True, help_text='Or else it is held.', null=True),
        ),
        migrations.AddField(
            model_name='application',
            name='timeouts_used',
            field=models.PositiveIntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name='attempt',
            name='requeued',
            field=models.BooleanField(db_default=False, help_text='It runs again, however it ends.'),
        ),
        migrations.AddField(
            model_name='dependency',
            name='each',
            field=models.BooleanField(default=False, help_text="Job N waits only for the other's job N."),
        ),
        migrations.AddField(
            model_name='dependency',
            name='first',
            field=models.PositiveIntegerField(blank=True, help_text='None: all of its jobs.', null=True),
        ),
        migrations.AddField(
            model_name='dependency',
            name='last',
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name='dependency',
            name='needs_failure',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='dependency',
            name='seen_event',
            field=models.PositiveIntegerField(default=0, help_text="The other's, followed so far."),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='after_each',
            field=models.BooleanField(default=False, help_text="Each job waits for another's."),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='is_dag',
            field=models.BooleanField(default=False, help_text='Its one job stands for a DAG.'),
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='notify',
            field=models.JSONField(blank=True, editable=False, help_text='When to tell its owner, and what they have been told.', null=True),
        ),
        migrations.AddField(
            model_name='result',
            name='checkpoint',
            field=models.BooleanField(db_default=False, help_text='For the next attempt alone.'),
        ),
        migrations.AddIndex(
            model_name='application',
            index=models.Index(condition=models.Q(('start_by__isnull', False)), fields=['start_by'], name='job_by_window'),
        ),
        migrations.RemoveConstraint(
            model_name='gpulease',
            name='one_holder_per_gpu',
        ),
        migrations.AddField(
            model_name='application',
            name='peak_gpu_memory_mib',
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name='container',
            name='gpu_fraction',
            field=models.FloatField(blank=True, null=True, verbose_name='fraction of its GPU'),
        ),
        migrations.AddField(
            model_name='container',
            name='gpu_share_mib',
            field=models.PositiveIntegerField(blank=True, null=True, verbose_name='GPU share (MiB)'),
        ),
        migrations.AddField(
            model_name='gpulease',
            name='share_mib',
            field=models.PositiveIntegerField(blank=True, help_text='None: the whole GPU.', null=True),
        ),
        migrations.AddField(
            model_name='usage',
            name='measured_cpu_seconds',
            field=models.FloatField(db_default=0),
        ),
        migrations.AddField(
            model_name='usage',
            name='measured_gpu_seconds',
            field=models.FloatField(db_default=0),
        ),
        migrations.AddField(
            model_name='usage',
            name='measured_memory_mib_seconds',
            field=models.FloatField(db_default=0),
        ),
        migrations.AddField(
            model_name='usage',
            name='used_cpu_seconds',
            field=models.FloatField(db_default=0),
        ),
        migrations.AddField(
            model_name='usage',
            name='used_gpu_seconds',
            field=models.FloatField(db_default=0),
        ),
        migrations.AddField(
            model_name='usage',
            name='used_memory_mib_seconds',
            field=models.FloatField(db_default=0),
        ),
        migrations.AlterField(
            model_name='application',
            name='ending',
            field=models.CharField(blank=True, choices=[('exited', 'exited'), ('stopped', 'stopped'), ('out_of_memory', 'out_of_memory'), ('out_of_gpu_memory', 'out_of_gpu_memory'), ('out_of_disk', 'out_of_disk'), ('out_of_time', 'out_of_time'), ('cannot_start', 'cannot_start'), ('transfer_failed', 'transfer_failed'), ('node_fault', 'node_fault'), ('lost', 'lost'), ('never_started', 'never_started'), ('evicted', 'evicted'), ('held_outside', 'held_outside'), ('removed_outside', 'removed_outside')], db_default='', max_length=30),
        ),
        migrations.AlterField(
            model_name='attempt',
            name='ending',
            field=models.CharField(blank=True, choices=[('exited', 'exited'), ('stopped', 'stopped'), ('out_of_memory', 'out_of_memory'), ('out_of_gpu_memory', 'out_of_gpu_memory'), ('out_of_disk', 'out_of_disk'), ('out_of_time', 'out_of_time'), ('cannot_start', 'cannot_start'), ('transfer_failed', 'transfer_failed'), ('node_fault', 'node_fault'), ('lost', 'lost'), ('never_started', 'never_started'), ('evicted', 'evicted'), ('held_outside', 'held_outside'), ('removed_outside', 'removed_outside')], db_default='', max_length=30),
        ),
        migrations.AlterField(
            model_name='container',
            name='ending',
            field=models.CharField(blank=True, choices=[('exited', 'exited'), ('stopped', 'stopped'), ('out_of_memory', 'out_of_memory'), ('out_of_gpu_memory', 'out_of_gpu_memory'), ('out_of_disk', 'out_of_disk'), ('out_of_time', 'out_of_time'), ('cannot_start', 'cannot_start'), ('transfer_failed', 'transfer_failed'), ('node_fault', 'node_fault'), ('lost', 'lost'), ('never_started', 'never_started'), ('evicted', 'evicted'), ('held_outside', 'held_outside'), ('removed_outside', 'removed_outside')], db_default='', max_length=30),
        ),
        migrations.AlterField(
            model_name='gpulease',
            name='node',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='gpu_leases', to='nodes.node'),
        ),
        migrations.AddConstraint(
            model_name='gpulease',
            constraint=models.UniqueConstraint(condition=models.Q(('share_mib', None)), fields=('node', 'index'), name='one_holder_per_gpu'),
        ),
        migrations.AddField(
            model_name='jobgroup',
            name='changed_in',
            field=models.BigIntegerField(db_default=0, db_index=True, editable=False),
        ),
        migrations.AddIndex(
            model_name='jobcluster',
            index=models.Index(condition=models.Q(('ended_at', None), models.Q(('blocked', True), ('after_each', True), _connector='OR')), fields=['id'], name='cluster_with_dependencies'),
        ),
        migrations.AlterField(
            model_name='application',
            name='group',
            field=models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='jobs', to='jobs.jobgroup'),
        ),
        migrations.AddField(
            model_name="storedfile",
            name="content",
            field=models.BinaryField(help_text="None if it is in Django's storage.", null=True),
        ),
        # Trying to compress each, and keeping it in a side table, doubles the cost of storing it.
        migrations.RunSQL(
            "ALTER TABLE jobs_storedfile "
            "ALTER content SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160)",
            migrations.RunSQL.noop,
        ),
        migrations.AddIndex(
            model_name='application',
            index=models.Index(condition=models.Q(('ended_at__isnull', False)), fields=['ended_at'], name='job_by_end'),
        ),
        migrations.AddIndex(
            model_name='application',
            index=models.Index(condition=models.Q(('ending__in', ['', 'exited']), _negated=True), fields=['ending', 'id'], name='job_by_ending'),
        ),
        migrations.AddIndex(
            model_name='application',
            index=models.Index(condition=models.Q(('exit_code__gt', 0)), fields=['exit_code', 'id'], name='job_by_exit_code'),
        ),
        migrations.AddIndex(
            model_name='application',
            index=django.contrib.postgres.indexes.GinIndex(condition=models.Q(('ended_at__isnull', False), ('values__isnull', False)), fields=['values'], name='job_by_value', opclasses=['jsonb_path_ops']),
        ),
        migrations.AddIndex(
            model_name='attempt',
            index=models.Index(condition=models.Q(('ending__in', ['', 'exited']), _negated=True), fields=['ending', 'id'], name='attempt_by_ending'),
        ),
        migrations.AddIndex(
            model_name='attempt',
            index=models.Index(condition=models.Q(('number__gt', 1)), fields=['number', 'id'], name='attempt_after_the_first'),
        ),
        # For `name__icontains`. Without it PostgreSQL takes any name for a rare one, and sorts all.
        migrations.RunSQL(
            "CREATE STATISTICS cluster_names ON upper(name::text) FROM jobs_jobcluster",
            "DROP STATISTICS cluster_names",
        ),
        migrations.AddIndex(
            model_name='container',
            index=models.Index(condition=models.Q(('ending__in', ['', 'exited']), _negated=True), fields=['ending', 'id'], name='container_by_ending'),
        ),
        migrations.AddIndex(
            model_name='event',
            index=models.Index(fields=['at'], name='event_by_time'),
        ),
        migrations.AddIndex(
            model_name='event',
            index=models.Index(condition=models.Q(('type__in', ['EXECUTE', 'JOB_TERMINATED']), _negated=True), fields=['type', 'id'], name='event_by_type'),
        ),
    ]
