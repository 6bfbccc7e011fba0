import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('accounts', '0002_end_stale_links'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='OidcIdentity',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('issuer', models.CharField(max_length=255)),
                ('subject', models.CharField(help_text="The provider's lasting id for them.", max_length=255)),
                ('name', models.CharField(help_text='As it was when they first logged in.', max_length=255)),
                ('user', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='oidc_identities', to=settings.AUTH_USER_MODEL)),
            ],
            options={
                'verbose_name': 'OpenID identity',
                'verbose_name_plural': 'OpenID identities',
                'constraints': [models.UniqueConstraint(fields=('issuer', 'subject'), name='one_user_per_subject')],
            },
        ),
    ]
