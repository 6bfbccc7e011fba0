import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('jobs', '0005_changed_groups'),
    ]

    operations = [
        migrations.AlterField(
            model_name='application',
            name='group',
            field=models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='jobs', to='jobs.jobgroup'),
        ),
    ]
