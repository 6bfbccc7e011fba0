from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobs", "0006_jobs_unchecked_group")]

    operations = [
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
    ]
