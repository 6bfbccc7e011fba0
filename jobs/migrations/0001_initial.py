import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.expressions
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('nodes', '0001_initial'),
        ('scheduler', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Application',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('index', models.PositiveIntegerField()),
                ('values', models.JSONField(blank=True, help_text='One per variable of its cluster.', null=True)),
                ('changes', models.JSONField(blank=True, null=True)),
                ('state', models.CharField(choices=[('SUBMITTED', 'SUBMITTED'), ('ACCEPTED', 'ACCEPTED'), ('RUNNING', 'RUNNING'), ('FINISHED', 'FINISHED'), ('FAILED', 'FAILED'), ('KILLED', 'KILLED')], max_length=9)),
                ('state_since', models.DateTimeField()),
                ('standby', models.BooleanField(db_default=False, help_text='ACCEPTED, with an attempt sent ahead to a node.')),
                ('hold_code', models.PositiveSmallIntegerField(blank=True, help_text="HTCondor's code. Set only while the job is held.", null=True)),
                ('hold_subcode', models.IntegerField(db_default=0)),
                ('diagnostics', models.TextField(blank=True, db_default='', help_text='Why it is held, was removed, or last failed.')),
                ('attempt_count', models.PositiveIntegerField(db_default=0)),
                ('retries_used', models.PositiveIntegerField(db_default=0)),
                ('expires_at', models.DateTimeField(blank=True, help_text="YARN's LIFETIME.", null=True)),
                ('started_at', models.DateTimeField(blank=True, null=True)),
                ('ended_at', models.DateTimeField(blank=True, null=True)),
                ('ending', models.CharField(blank=True, choices=[('exited', 'exited'), ('stopped', 'stopped'), ('out_of_memory', 'out_of_memory'), ('out_of_time', 'out_of_time'), ('cannot_start', 'cannot_start'), ('transfer_failed', 'transfer_failed'), ('node_fault', 'node_fault'), ('lost', 'lost'), ('never_started', 'never_started'), ('evicted', 'evicted'), ('held_outside', 'held_outside'), ('removed_outside', 'removed_outside')], db_default='', max_length=15)),
                ('exit_code', models.IntegerField(blank=True, null=True)),
                ('signal', models.PositiveSmallIntegerField(blank=True, null=True)),
                ('run_seconds', models.FloatField(blank=True, null=True)),
                ('peak_memory_mib', models.PositiveIntegerField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name='Attempt',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('number', models.PositiveIntegerField()),
                ('placed_at', models.DateTimeField()),
                ('started_at', models.DateTimeField(blank=True, null=True)),
                ('ended_at', models.DateTimeField(blank=True, null=True)),
                ('notice', models.TextField(blank=True, db_default='', help_text='Of a coming preemption.')),
                ('stop', models.PositiveSmallIntegerField(choices=[(0, 'none'), (1, 'another of its containers failed'), (2, 'preempted'), (3, 'held'), (4, 'removed')], db_default=0)),
                ('stop_reason', models.TextField(blank=True, db_default='')),
                ('stop_hold_code', models.PositiveSmallIntegerField(blank=True, null=True)),
                ('stop_hold_subcode', models.IntegerField(db_default=0)),
                ('ending', models.CharField(blank=True, choices=[('exited', 'exited'), ('stopped', 'stopped'), ('out_of_memory', 'out_of_memory'), ('out_of_time', 'out_of_time'), ('cannot_start', 'cannot_start'), ('transfer_failed', 'transfer_failed'), ('node_fault', 'node_fault'), ('lost', 'lost'), ('never_started', 'never_started'), ('evicted', 'evicted'), ('held_outside', 'held_outside'), ('removed_outside', 'removed_outside')], db_default='', max_length=15)),
                ('succeeded', models.BooleanField(db_default=False)),
                ('diagnostics', models.TextField(blank=True, db_default='')),
                ('application', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='attempts', to='jobs.application')),
            ],
        ),
        migrations.CreateModel(
            name='Container',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('rank', models.PositiveSmallIntegerField(db_default=0)),
                ('node_version', models.BigIntegerField(help_text="The node's version when it was placed.")),
                ('cpus', models.PositiveIntegerField(verbose_name='CPUs')),
                ('memory_mib', models.PositiveIntegerField(verbose_name='memory (MiB)')),
                ('gpus', models.PositiveIntegerField(verbose_name='GPUs')),
                ('gpu_indexes', django.contrib.postgres.fields.ArrayField(base_field=models.PositiveSmallIntegerField(), blank=True, default=list, size=None)),
                ('standby', models.BooleanField(help_text='Sent ahead and not started, so it books nothing.')),
                ('signals', django.contrib.postgres.fields.ArrayField(base_field=models.PositiveSmallIntegerField(), blank=True, null=True, size=None)),
                ('started_at', models.DateTimeField(blank=True, null=True)),
                ('ended_at', models.DateTimeField(blank=True, null=True)),
                ('ending', models.CharField(blank=True, choices=[('exited', 'exited'), ('stopped', 'stopped'), ('out_of_memory', 'out_of_memory'), ('out_of_time', 'out_of_time'), ('cannot_start', 'cannot_start'), ('transfer_failed', 'transfer_failed'), ('node_fault', 'node_fault'), ('lost', 'lost'), ('never_started', 'never_started'), ('evicted', 'evicted'), ('held_outside', 'held_outside'), ('removed_outside', 'removed_outside')], db_default='', max_length=15)),
                ('exit_code', models.IntegerField(blank=True, null=True)),
                ('signal', models.PositiveSmallIntegerField(blank=True, null=True)),
                ('exit_status', models.IntegerField(db_default=-1000, help_text='As YARN numbers it.')),
                ('cpu_seconds', models.FloatField(db_default=0, verbose_name='CPU seconds')),
                ('peak_memory_mib', models.PositiveIntegerField(db_default=0, verbose_name='peak memory (MiB)')),
                ('message', models.TextField(blank=True, db_default='')),
                ('machine', models.CharField(blank=True, db_default='', help_text='The machine that a pool chose.', max_length=255)),
                ('stdout_bytes', models.PositiveBigIntegerField(db_default=0)),
                ('stderr_bytes', models.PositiveBigIntegerField(db_default=0)),
                ('attempt', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='containers', to='jobs.attempt')),
                ('node', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='containers', to='nodes.node')),
            ],
        ),
        migrations.CreateModel(
            name='GpuLease',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('index', models.PositiveSmallIntegerField()),
                ('container', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='gpu_leases', to='jobs.container')),
                ('node', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='gpu_leases', to='nodes.node')),
            ],
            options={
                'verbose_name': 'GPU lease',
            },
        ),
        migrations.CreateModel(
            name='JobCluster',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=255)),
                ('application_type', models.CharField(default='BATCH', max_length=20)),
                ('tags', django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=100), blank=True, default=list, size=None)),
                ('spec_json', models.JSONField(verbose_name='spec')),
                ('variables', django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=255), blank=True, default=list, size=None)),
                ('max_running', models.PositiveIntegerField(blank=True, null=True)),
                ('blocked', models.BooleanField(default=False, help_text='It waits for other job clusters.')),
                ('has_periodic_policy', models.BooleanField(default=False)),
                ('idempotency_key', models.CharField(blank=True, max_length=255)),
                ('request_digest', models.CharField(blank=True, max_length=64)),
                ('submitted_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('ended_at', models.DateTimeField(blank=True, null=True)),
                ('size', models.PositiveIntegerField()),
                ('submitted_count', models.PositiveIntegerField(default=0)),
                ('held_count', models.PositiveIntegerField(default=0, help_text='Among the submitted.')),
                ('accepted_count', models.PositiveIntegerField(default=0)),
                ('running_count', models.PositiveIntegerField(default=0)),
                ('finished_count', models.PositiveIntegerField(default=0)),
                ('failed_count', models.PositiveIntegerField(default=0)),
                ('killed_count', models.PositiveIntegerField(default=0)),
                ('last_event', models.PositiveIntegerField(default=0)),
                ('owner', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='job_clusters', to=settings.AUTH_USER_MODEL)),
                ('queue', models.ForeignKey(help_text="Where it was submitted or last moved to. Each job's own is its group's.", on_delete=django.db.models.deletion.PROTECT, related_name='job_clusters', to='scheduler.queue')),
            ],
        ),
        migrations.CreateModel(
            name='Event',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('number', models.PositiveIntegerField()),
                ('type', models.CharField(choices=[('SUBMIT', 'SUBMIT'), ('EXECUTE', 'EXECUTE'), ('JOB_EVICTED', 'JOB_EVICTED'), ('JOB_TERMINATED', 'JOB_TERMINATED'), ('JOB_ABORTED', 'JOB_ABORTED'), ('JOB_HELD', 'JOB_HELD'), ('JOB_RELEASED', 'JOB_RELEASED'), ('JOB_READY', 'JOB_READY'), ('JOB_REOPENED', 'JOB_REOPENED'), ('JOB_EDITED', 'JOB_EDITED')], max_length=16)),
                ('first', models.PositiveIntegerField()),
                ('last', models.PositiveIntegerField()),
                ('at', models.DateTimeField()),
                ('state', models.CharField(choices=[('SUBMITTED', 'SUBMITTED'), ('ACCEPTED', 'ACCEPTED'), ('RUNNING', 'RUNNING'), ('FINISHED', 'FINISHED'), ('FAILED', 'FAILED'), ('KILLED', 'KILLED')], help_text="The jobs' state after the event.", max_length=9)),
                ('detail', models.JSONField(blank=True, default=dict)),
                ('cluster', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='events', to='jobs.jobcluster')),
            ],
        ),
        migrations.CreateModel(
            name='Dependency',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('needs_success', models.BooleanField()),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='dependencies', to='jobs.jobcluster')),
                ('on', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='dependents', to='jobs.jobcluster')),
            ],
            options={
                'verbose_name_plural': 'dependencies',
            },
        ),
        migrations.AddField(
            model_name='application',
            name='cluster',
            field=models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='jobs', to='jobs.jobcluster'),
        ),
        migrations.CreateModel(
            name='JobGroup',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('priority', models.IntegerField(default=0)),
                ('needs_json', models.JSONField(verbose_name='needs')),
                ('memory_mib', models.PositiveIntegerField(verbose_name='booked memory (MiB)')),
                ('waiting', models.PositiveIntegerField(default=0, help_text='ACCEPTED, and not on standby.')),
                ('standby', models.PositiveIntegerField(default=0)),
                ('running', models.PositiveIntegerField(default=0)),
                ('waiting_since', models.DateTimeField(default=django.utils.timezone.now)),
                ('reason_code', models.CharField(blank=True, max_length=40)),
                ('reason', models.TextField(blank=True)),
                ('expected_start', models.DateTimeField(blank=True, null=True)),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='groups', to='jobs.jobcluster')),
                ('queue', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='job_groups', to='scheduler.queue')),
            ],
        ),
        migrations.AddField(
            model_name='application',
            name='group',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='jobs', to='jobs.jobgroup'),
        ),
        migrations.CreateModel(
            name='OutputChunk',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('stream', models.CharField(choices=[('stdout', 'stdout'), ('stderr', 'stderr')], max_length=6)),
                ('offset', models.PositiveBigIntegerField()),
                ('data', models.BinaryField()),
                ('container', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='output', to='jobs.container')),
            ],
        ),
        migrations.CreateModel(
            name='StoredFile',
            fields=[
                ('digest', models.CharField(max_length=64, primary_key=True, serialize=False)),
                ('size', models.PositiveBigIntegerField()),
                ('uploaded_at', models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ('uploaders', models.ManyToManyField(blank=True, related_name='stored_files', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name='Result',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('path', models.TextField()),
                ('executable', models.BooleanField(default=False)),
                ('container', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='results', to='jobs.container')),
                ('file', models.ForeignKey(blank=True, help_text='None for an empty folder.', null=True, on_delete=django.db.models.deletion.PROTECT, related_name='results', to='jobs.storedfile')),
            ],
        ),
        migrations.AddField(
            model_name='jobcluster',
            name='files',
            field=models.ManyToManyField(blank=True, related_name='job_clusters', to='jobs.storedfile'),
        ),
        migrations.CreateModel(
            name='Usage',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('hour', models.DateTimeField()),
                ('cpu_seconds', models.FloatField(verbose_name='CPU seconds')),
                ('memory_mib_seconds', models.FloatField(verbose_name='memory MiB seconds')),
                ('gpu_seconds', models.FloatField(verbose_name='GPU seconds')),
                ('queue', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='usage', to='scheduler.queue')),
                ('user', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='usage', to=settings.AUTH_USER_MODEL)),
            ],
            options={
                'verbose_name_plural': 'usage',
            },
        ),
        migrations.AddConstraint(
            model_name='attempt',
            constraint=models.UniqueConstraint(fields=('application', 'number'), name='one_attempt_per_number'),
        ),
        migrations.AddConstraint(
            model_name='attempt',
            constraint=models.UniqueConstraint(condition=models.Q(('ended_at', None)), fields=('application',), name='one_live_attempt_per_job'),
        ),
        migrations.AddConstraint(
            model_name='attempt',
            constraint=models.CheckConstraint(condition=models.Q(('ended_at', None), models.Q(('ending', ''), _negated=True), _connector='OR'), name='ended_attempts_say_how'),
        ),
        migrations.AddIndex(
            model_name='container',
            index=models.Index(fields=['node', 'ended_at'], name='container_by_node'),
        ),
        migrations.AddIndex(
            model_name='container',
            index=models.Index(condition=models.Q(('ended_at', None), ('started_at', None), models.Q(('message', ''), _negated=True)), fields=['attempt'], name='container_waiting_to_start'),
        ),
        migrations.AddConstraint(
            model_name='container',
            constraint=models.UniqueConstraint(fields=('attempt', 'rank'), name='one_container_per_rank'),
        ),
        migrations.AddConstraint(
            model_name='gpulease',
            constraint=models.UniqueConstraint(fields=('node', 'index'), name='one_holder_per_gpu'),
        ),
        migrations.AddIndex(
            model_name='event',
            index=models.Index(fields=['cluster', 'first'], name='event_by_job'),
        ),
        migrations.AddIndex(
            model_name='event',
            index=models.Index(condition=models.Q(('first__lt', models.F('last'))), fields=['cluster'], name='event_of_a_range'),
        ),
        migrations.AddConstraint(
            model_name='event',
            constraint=models.UniqueConstraint(fields=('cluster', 'number'), name='one_event_per_number'),
        ),
        migrations.AddIndex(
            model_name='application',
            index=models.Index(fields=['group', 'state', 'index'], name='job_by_group'),
        ),
        migrations.AddIndex(
            model_name='application',
            index=models.Index(condition=models.Q(('state', 'ACCEPTED'), _negated=True), fields=['state', 'id'], name='job_by_state'),
        ),
        migrations.AddIndex(
            model_name='application',
            index=models.Index(condition=models.Q(('expires_at__isnull', False)), fields=['expires_at'], name='job_by_expiry'),
        ),
        migrations.AddConstraint(
            model_name='application',
            constraint=models.UniqueConstraint(fields=('cluster', 'index'), name='one_job_per_index'),
        ),
        migrations.AddConstraint(
            model_name='application',
            constraint=models.CheckConstraint(condition=models.Q(('hold_code__isnull', True), ('state', 'SUBMITTED'), _connector='OR'), name='only_submitted_jobs_are_held'),
        ),
        migrations.AddConstraint(
            model_name='application',
            constraint=models.CheckConstraint(condition=models.Q(('standby', False), ('state', 'ACCEPTED'), _connector='OR'), name='only_accepted_jobs_stand_by'),
        ),
        migrations.AddConstraint(
            model_name='outputchunk',
            constraint=models.UniqueConstraint(fields=('container', 'stream', 'offset'), name='one_chunk_per_offset'),
        ),
        migrations.AddIndex(
            model_name='jobcluster',
            index=models.Index(fields=['owner', 'id'], name='cluster_by_owner'),
        ),
        migrations.AddIndex(
            model_name='jobcluster',
            index=models.Index(fields=['ended_at'], name='cluster_by_end'),
        ),
        migrations.AddConstraint(
            model_name='jobcluster',
            constraint=models.CheckConstraint(condition=models.Q(('size', django.db.models.expressions.CombinedExpression(django.db.models.expressions.CombinedExpression(django.db.models.expressions.CombinedExpression(django.db.models.expressions.CombinedExpression(django.db.models.expressions.CombinedExpression(models.F('submitted_count'), '+', models.F('accepted_count')), '+', models.F('running_count')), '+', models.F('finished_count')), '+', models.F('failed_count')), '+', models.F('killed_count')))), name='counts_add_up'),
        ),
        migrations.AddConstraint(
            model_name='jobcluster',
            constraint=models.UniqueConstraint(condition=models.Q(('idempotency_key', ''), _negated=True), fields=('owner', 'idempotency_key'), name='one_cluster_per_key'),
        ),
        migrations.AddConstraint(
            model_name='usage',
            constraint=models.UniqueConstraint(fields=('hour', 'user', 'queue'), name='one_usage_per_hour'),
        ),
    ]
