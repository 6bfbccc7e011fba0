import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='SchedulerSettings',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('capacity', 'Capacity Scheduler'), ('fair', 'Fair Scheduler'), ('fifo', 'Default Scheduler'), ('none', 'No scheduler')], default='capacity', max_length=8)),
            ],
        ),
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
                ('retired', models.BooleanField(default=False)),
                ('default_memory_mib', models.PositiveIntegerField(default=512)),
                ('parent', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='children', to='scheduler.queue')),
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
    ]
