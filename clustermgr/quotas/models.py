from django.contrib.auth.models import User
from django.db import models


class Kept(models.Model):
    """A user's running totals. Adding them up on demand would read every job that they ever ran."""

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    output_bytes = models.BigIntegerField()
    file_bytes = models.BigIntegerField(help_text="Of the inputs and results that are theirs.")

    def __str__(self) -> str:
        return f"What user {self.user_id} keeps"
