from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('jobs', '0002_notes_results_and_moves'),
    ]

    operations = [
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
        migrations.AlterField(
            model_name='application',
            name='not_before',
            field=models.DateTimeField(blank=True, help_text='It is deferred until then.', null=True),
        ),
        migrations.AddIndex(
            model_name='application',
            index=models.Index(condition=models.Q(('start_by__isnull', False)), fields=['start_by'], name='job_by_window'),
        ),
    ]
