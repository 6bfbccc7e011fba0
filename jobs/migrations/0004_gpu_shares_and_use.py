import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('jobs', '0003_checkpoints_and_job_dependencies'),
        ('nodes', '0002_silence_and_suspicion'),
    ]

    operations = [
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
    ]
