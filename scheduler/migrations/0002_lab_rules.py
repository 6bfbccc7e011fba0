import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('scheduler', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name='queue',
            name='default_for_groups',
            field=django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=255), blank=True, default=list, help_text="Groups whose members' jobs go here unless they name a queue.", size=None),
        ),
        migrations.AddField(
            model_name='queue',
            name='default_for_users',
            field=django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=255), blank=True, default=list, help_text='Whose jobs go here unless they name a queue. * is everyone.', size=None),
        ),
        migrations.AddField(
            model_name='queue',
            name='default_time_seconds',
            field=models.PositiveIntegerField(blank=True, help_text="For a job that names none. Empty: the parent's, or the longest.", null=True, validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(315360000)], verbose_name='default run time'),
        ),
        migrations.AddField(
            model_name='queue',
            name='divides_labels',
            field=models.BooleanField(default=False, help_text='On a label for which none of them states a capacity, they have their usual one.', verbose_name="children's capacities cover labels"),
        ),
        migrations.AddField(
            model_name='queue',
            name='max_interactive_time_seconds',
            field=models.PositiveIntegerField(blank=True, help_text='For shells and notebooks.', null=True, validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(315360000)], verbose_name='longest shell'),
        ),
        migrations.AddField(
            model_name='queue',
            name='max_per_user',
            field=models.JSONField(blank=True, default=dict, help_text='Caps on what each user may have, here and below.'),
        ),
        migrations.AddField(
            model_name='queue',
            name='max_time_seconds',
            field=models.PositiveIntegerField(blank=True, help_text='The most that a job may ask for.', null=True, validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(315360000)], verbose_name='longest run time'),
        ),
        migrations.AddField(
            model_name='schedulersettings',
            name='shared_limits',
            field=models.JSONField(blank=True, default=dict, help_text='How many there are of things that jobs name in --uses.'),
        ),
        migrations.CreateModel(
            name='CapException',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('caps', models.JSONField()),
                ('until', models.DateTimeField(blank=True, help_text='Empty: until it is removed.', null=True)),
                ('user', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='+', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.AddField(
            model_name='queue',
            name='idle_gpu_action',
            field=models.CharField(blank=True, choices=[('stop', 'Stop the job'), ('warn', 'Only warn its owner')], help_text="At the end of that time. Empty: the parent's, or stop.", max_length=4, verbose_name='idle GPU action'),
        ),
        migrations.AddField(
            model_name='queue',
            name='idle_gpu_time_seconds',
            field=models.PositiveIntegerField(blank=True, help_text="How long a job may leave its GPUs idle. Its owner is told at half. Empty: the parent's.", null=True, validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(315360000)], verbose_name='idle GPU time'),
        ),
        migrations.AddField(
            model_name='schedulersettings',
            name='keep_per_gpu',
            field=models.JSONField(blank=True, default=dict, help_text='What each free GPU keeps on its node from ordinary jobs that use no GPU.', verbose_name='keep per GPU'),
        ),
    ]
