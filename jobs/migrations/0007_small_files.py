from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobs", "0006_jobs_unchecked_group")]

    operations = [
        migrations.AddField(
            model_name="storedfile",
            name="content",
            field=models.BinaryField(help_text="None if it is in Django's storage.", null=True),
        ),
    ]
