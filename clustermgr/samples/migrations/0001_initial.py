import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [("jobs", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="Series",
            fields=[
                (
                    "container",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="series",
                        serialize=False,
                        to="jobs.container",
                    ),
                ),
                ("last_second", models.PositiveIntegerField()),
                ("latest", models.TextField(help_text="The last sample, as JSON.")),
                ("recent", models.TextField(help_text="A line of JSON for each sample since the last thinning.")),
                ("older", models.TextField(db_default="", help_text="A line of JSON for each thinned point.")),
                ("peak_cpus", models.FloatField(verbose_name="peak CPUs")),
                ("gpu_read_seconds", models.FloatField(verbose_name="GPU seconds with a reading")),
                ("gpu_busy_seconds", models.FloatField(verbose_name="GPU seconds at full load")),
                ("peak_gpu_memory_mib", models.PositiveIntegerField(verbose_name="peak GPU memory (MiB)")),
                ("used_gpus", django.contrib.postgres.fields.ArrayField(base_field=models.IntegerField(), verbose_name="GPUs that had any load, or no reading")),
                ("warning", models.TextField(blank=True, db_default="", help_text="That its GPUs are idle.")),
                ("warned_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "verbose_name_plural": "series",
                "indexes": [models.Index(models.F("container"), condition=models.Q(("warned_at__isnull", False)), name="series_warned")],
            },
        ),
        # Each row is rewritten twice a minute. With room in its page, that touches no index and
        # leaves nothing to vacuum. Compressing `older` would cost as much as thinning it.
        migrations.RunSQL(
            "ALTER TABLE samples_series ALTER older SET STORAGE EXTERNAL, SET (fillfactor = 60)",
            migrations.RunSQL.noop,
        ),
    ]
