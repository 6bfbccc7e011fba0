import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import scheduler.models.queues
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('nodes', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='Lease',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('epoch', models.BigIntegerField(default=0)),
                ('holder', models.CharField(blank=True, help_text='Its host and process id.', max_length=300)),
                ('taken_at', models.DateTimeField(blank=True, null=True)),
                ('renewed_at', models.DateTimeField(blank=True, null=True)),
                ('pass_seconds', models.FloatField(default=0, help_text='How long its last pass took.')),
            ],
            options={
                'constraints': [models.CheckConstraint(condition=models.Q(('id', 1)), name='one_lease')],
            },
        ),
        migrations.CreateModel(
            name='Queue',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('path', models.CharField(max_length=255, unique=True)),
                ('retired', models.BooleanField(default=False, help_text='Takes no new jobs and has no guarantee. Kept for its history.')),
                ('stopped', models.BooleanField(default=False, help_text='It and the queues below it take no new jobs. Theirs run on.')),
                ('submit_users', django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=255), blank=True, default=list, help_text='Who may submit. * is everyone.', size=None)),
                ('submit_groups', django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=255), blank=True, default=list, help_text='Groups whose members may submit.', size=None)),
                ('administer_users', django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=255), blank=True, default=list, help_text="Who may also manage other people's jobs. * is everyone.", size=None)),
                ('administer_groups', django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=255), blank=True, default=list, help_text="Groups whose members may also manage other people's jobs.", size=None)),
                ('default_memory_mib', models.PositiveIntegerField(blank=True, help_text="Booked by a job that names none. Empty: the parent's, or 512.", null=True, validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(1073741824)], verbose_name='default memory (MiB)')),
                ('default_priority', models.IntegerField(default=0, validators=[django.core.validators.MinValueValidator(-1000000), django.core.validators.MaxValueValidator(1000000)])),
                ('largest_container', models.CharField(blank=True, help_text="Such as [memory=64Gi,vcores=8]. Empty: the parent's.", max_length=255)),
                ('default_lifetime_seconds', models.PositiveIntegerField(blank=True, help_text="Jobs are removed this long after submission. Empty: the parent's. 0: never.", null=True, validators=[django.core.validators.MaxValueValidator(315360000)])),
                ('max_lifetime_seconds', models.PositiveIntegerField(blank=True, help_text="The longest lifetime. Empty: the parent's. 0: no limit.", null=True, validators=[django.core.validators.MaxValueValidator(315360000)])),
                ('labels', models.CharField(blank=True, help_text="The node labels that its jobs may ask for, with commas between. * is all and - is none. Empty: the parent's.", max_length=10000)),
                ('default_label', models.CharField(blank=True, max_length=255)),
                ('ordering', models.CharField(choices=[('fifo', 'fifo'), ('fair', 'fair'), ('drf', 'drf'), ('priority-utilization', 'priority-utilization')], default='fair', help_text='How it chooses among its children or, in a leaf, among its jobs.', max_length=20)),
                ('size_based_weight', models.BooleanField(default=False, help_text='Fair ordering favours larger job clusters.')),
                ('maximum', models.CharField(blank=True, help_text="Such as 50% or [gpus=16]. A percentage is of the parent's maximum under the capacity scheduler, and of the whole cluster under the fair one.", max_length=255)),
                ('max_running', models.PositiveIntegerField(blank=True, help_text='Job clusters that may run at once, here and below.', null=True, verbose_name='max running')),
                ('max_applications', models.PositiveIntegerField(blank=True, help_text='Unfinished ones. More are refused.', null=True, verbose_name='max job clusters')),
                ('preemptable', models.BooleanField(default=True, help_text='Off also covers the queues below.')),
                ('user_weights', models.JSONField(blank=True, default=dict, help_text='Such as {"ada": 2}.')),
                ('capacity', models.CharField(default='1w', help_text="Its part of the parent's guarantee: 30%, a weight such as 2w, or [memory=64Gi,vcores=16,gpus=2].", max_length=255)),
                ('allow_zero_capacity_sum', models.BooleanField(default=False, help_text='Its children may all have 0%, or have more while it has none.')),
                ('label_capacities', models.JSONField(blank=True, default=dict, help_text='Its capacity on labelled nodes: {"gpu": "50%"}.')),
                ('label_maximums', models.JSONField(blank=True, default=dict, help_text='Its maximum on labelled nodes: {"gpu": "80%"}.')),
                ('priority', models.IntegerField(default=0, help_text='Among siblings, under priority-utilization.', validators=[django.core.validators.MinValueValidator(-1000000), django.core.validators.MaxValueValidator(1000000)])),
                ('minimum_user_limit_percent', models.FloatField(default=100, help_text='However many users compete, each may have this much of the queue.', validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(100)])),
                ('user_limit_factor', models.FloatField(blank=True, help_text='One user may have this many times the guarantee. Empty: up to the maximum.', null=True, validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(1000000)])),
                ('preempt_between_users', models.BooleanField(default=True)),
                ('weight', models.FloatField(default=1, validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(1000000)])),
                ('minimum', models.CharField(blank=True, help_text='Such as [memory=64Gi,vcores=16].', max_length=255)),
                ('min_share_timeout_seconds', models.PositiveIntegerField(blank=True, help_text="Preempt after this long below the minimum. Empty: the parent's, or never.", null=True, validators=[django.core.validators.MaxValueValidator(315360000)])),
                ('fair_share_timeout_seconds', models.PositiveIntegerField(blank=True, help_text="Preempt after this long below the threshold. Empty: the parent's, or never.", null=True, validators=[django.core.validators.MaxValueValidator(315360000)])),
                ('fair_share_threshold', models.FloatField(blank=True, help_text="A fraction of the fair share. Empty: the parent's, or 0.5.", null=True, validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(1)])),
                ('makes_children', models.BooleanField(default=False, help_text='It is a parent, and placement rules may make queues below it.')),
                ('max_children', models.PositiveIntegerField(default=1000, help_text='Made on demand.')),
                ('child_template', models.JSONField(blank=True, default=dict, help_text='Their fields, such as {"maximum": "25%"}.')),
                ('on_demand', models.BooleanField(default=False, verbose_name='made on demand')),
                ('parent', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='children', to='scheduler.queue')),
            ],
            options={
                'ordering': ['path'],
            },
        ),
        migrations.CreateModel(
            name='LabelUse',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('label', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='uses', to='nodes.nodelabel')),
                ('queue', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='scheduler.queue')),
            ],
        ),
        migrations.CreateModel(
            name='QueueSample',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('at', models.DateTimeField(db_index=True)),
                ('cpus', models.PositiveIntegerField(verbose_name='CPUs')),
                ('memory_mib', models.PositiveBigIntegerField(verbose_name='memory (MiB)')),
                ('gpus', models.PositiveIntegerField(verbose_name='GPUs')),
                ('running', models.PositiveIntegerField()),
                ('waiting', models.PositiveBigIntegerField()),
                ('queue', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='samples', to='scheduler.queue')),
            ],
        ),
        migrations.CreateModel(
            name='SchedulerSettings',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('capacity', 'Capacity Scheduler'), ('fair', 'Fair Scheduler'), ('fifo', 'Default Scheduler'), ('none', 'No scheduler')], default='capacity', max_length=8, verbose_name='scheduler')),
                ('revision', models.BigIntegerField(default=scheduler.models.queues.new_revision, editable=False, help_text='Rises with every change to queues, labels or settings.')),
                ('placement_rules', models.JSONField(blank=True, default=list, help_text='Tried in order, such as [{"queue": "%specified"}, {"group": "ml", "queue": "ml"}]. When none decides, a job goes to the queue it names, or to root.default.')),
                ('max_applications', models.PositiveIntegerField(blank=True, help_text="Unfinished ones. The capacity scheduler gives each queue its guarantee's part of this.", null=True, verbose_name='max job clusters')),
                ('max_priority', models.IntegerField(blank=True, help_text='Higher ones are lowered to this.', null=True, validators=[django.core.validators.MinValueValidator(-1000000), django.core.validators.MaxValueValidator(1000000)])),
                ('user_max_running', models.PositiveIntegerField(blank=True, help_text='Job clusters that may run at once.', null=True, verbose_name='max running per user')),
                ('max_running_by_user', models.JSONField(blank=True, default=dict, help_text='Exceptions to that, such as {"ada": 30}.')),
                ('dominant_resource', models.BooleanField(default=True, help_text='Compare use by the scarcest resource. Off: by memory alone.')),
                ('usage_half_life_seconds', models.PositiveIntegerField(default=86400, help_text='How fast past use is forgotten. 0: it does not count.')),
                ('preemption', models.BooleanField(default=False, help_text='Stop and requeue jobs to give a starved queue its share.')),
                ('preemption_observe_only', models.BooleanField(default=False, help_text='Say what would be preempted, and do nothing.', verbose_name='observe only')),
                ('preemption_between_users', models.BooleanField(default=True, verbose_name="also between a queue's users")),
                ('preemption_interval_seconds', models.FloatField(default=3, validators=[django.core.validators.MinValueValidator(0.1), django.core.validators.MaxValueValidator(86400)], verbose_name='seconds between rounds')),
                ('preemption_notice_seconds', models.FloatField(default=15, validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(86400)], verbose_name='seconds of notice')),
                ('preemption_total_per_round', models.FloatField(default=0.1, help_text='A fraction of the cluster.', validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(1)], verbose_name='most per round')),
                ('preemption_max_ignored_over_capacity', models.FloatField(default=0.1, help_text='A fraction of a guarantee.', validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(1000000)], verbose_name='excess to ignore')),
                ('preemption_natural_termination_factor', models.FloatField(default=0.2, validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(1)], verbose_name='part of the excess per round')),
                ('preemption_utilization_threshold', models.FloatField(default=0.8, help_text='The fair scheduler preempts only in a cluster that is this full.', validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(1)], verbose_name='utilization threshold')),
            ],
            options={
                'verbose_name_plural': 'scheduler settings',
                'constraints': [models.CheckConstraint(condition=models.Q(('id', 1)), name='one_scheduler_settings')],
            },
        ),
    ]
