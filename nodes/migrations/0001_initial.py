import django.core.validators
import django.db.models.deletion
import django.utils.timezone
import nodes.models
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('accounts', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='NodeLabel',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=255, unique=True, validators=[django.core.validators.RegexValidator('\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z', 'A label has letters, digits, - and _, and starts with a letter or digit.')])),
                ('exclusive', models.BooleanField(default=True, help_text="An exclusive label's nodes run only jobs that ask for it. Otherwise they lend their idle room to jobs that ask for no label.")),
            ],
            options={
                'ordering': ['name'],
            },
        ),
        migrations.CreateModel(
            name='Installation',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('stamp', models.BigIntegerField(default=nodes.models.new_stamp, help_text='The number in every YARN id.')),
                ('epoch', models.CharField(default=nodes.models.new_epoch, help_text='Drawn again when a backup is restored.', max_length=16)),
                ('listening_seconds', models.FloatField(default=0)),
                ('listened_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('listening_since', models.DateTimeField(default=django.utils.timezone.now)),
                ('heartbeat_seconds', models.FloatField(default=1)),
            ],
            options={
                'constraints': [models.CheckConstraint(condition=models.Q(('id', 1)), name='one_installation')],
            },
        ),
        migrations.CreateModel(
            name='Node',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=255, unique=True)),
                ('instance', models.CharField(blank=True, max_length=64)),
                ('state', models.CharField(choices=[('NEW', 'NEW'), ('RUNNING', 'RUNNING'), ('UNHEALTHY', 'UNHEALTHY'), ('DECOMMISSIONING', 'DECOMMISSIONING'), ('DECOMMISSIONED', 'DECOMMISSIONED'), ('LOST', 'LOST'), ('REBOOTED', 'REBOOTED'), ('SHUTDOWN', 'SHUTDOWN')], default='NEW', max_length=15)),
                ('state_since', models.DateTimeField(default=django.utils.timezone.now)),
                ('health_report', models.TextField(blank=True)),
                ('retired', models.BooleanField(default=False, help_text='Removed, but kept for its history.')),
                ('cpus', models.PositiveIntegerField(default=0, verbose_name='CPUs')),
                ('memory_mib', models.PositiveBigIntegerField(default=0, verbose_name='memory (MiB)')),
                ('gpus', models.PositiveIntegerField(default=0, verbose_name='GPUs')),
                ('resized', models.BooleanField(default=False, help_text="An administrator's size stands in for the agent's.")),
                ('booked_cpus', models.PositiveIntegerField(default=0, verbose_name='booked CPUs')),
                ('booked_memory_mib', models.PositiveBigIntegerField(default=0, verbose_name='booked memory (MiB)')),
                ('booked_gpus', models.PositiveIntegerField(default=0, verbose_name='booked GPUs')),
                ('container_count', models.PositiveIntegerField(default=0)),
                ('facts_json', models.JSONField(blank=True, null=True, verbose_name='facts')),
                ('previous_boot_id', models.CharField(blank=True, max_length=64)),
                ('status_json', models.JSONField(blank=True, default=dict, verbose_name='status')),
                ('status_sent_at', models.FloatField(default=0, help_text="On the agent's clock.")),
                ('heard_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('heard_at_listening_seconds', models.FloatField(default=0)),
                ('drained_at', models.DateTimeField(blank=True, null=True)),
                ('drain_reason', models.TextField(blank=True)),
                ('drain_deadline', models.DateTimeField(blank=True, null=True)),
                ('set_aside_until', models.DateTimeField(blank=True, null=True)),
                ('set_aside_reason', models.TextField(blank=True)),
                ('version', models.BigIntegerField(default=0, help_text='Counts changes to its desired work.')),
                ('changed_in', models.BigIntegerField(db_index=True, default=0, editable=False)),
                ('drained_by', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('token', models.OneToOneField(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='node', to='accounts.token')),
                ('label', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='nodes', to='nodes.nodelabel')),
            ],
            options={
                'indexes': [models.Index(fields=['state', 'name'], name='node_by_state')],
            },
        ),
    ]
