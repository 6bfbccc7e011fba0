from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now


class Address(models.Model):
    """Where a user is told. Whoever has the URL can post there, so only its label is ever shown."""

    user = models.ForeignKey(User, models.CASCADE, related_name="addresses")
    url = models.TextField(editable=False)
    label = models.CharField(max_length=300)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name_plural = "addresses"

    def __str__(self) -> str:
        return self.label


class Preference(models.Model):
    """When a user is told about a job cluster that does not say."""

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    occasions = ArrayField(models.CharField(max_length=5))

    def __str__(self) -> str:
        return ", ".join(self.occasions)


class Message(models.Model):
    """One text for one address."""

    class State(models.TextChoices):
        WAITING = "waiting"
        SENT = "sent"
        FAILED = "failed"

    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    # With a constraint, removing an address at the wrong moment would fail a job's report.
    address = models.ForeignKey(Address, models.CASCADE, null=True, blank=True, db_constraint=False)
    mail_to = models.TextField(blank=True, editable=False)  # a submit file's, with no Address
    label = models.CharField("to", max_length=300)
    subject = models.TextField()  # users' text goes only here, where each service escapes it
    body = models.TextField()
    # Reading a sweep's failures is too slow for the transaction that ends it.
    lacks_failures_of = models.BigIntegerField(null=True, blank=True, editable=False)
    is_test = models.BooleanField(default=False)

    state = models.CharField(max_length=7, choices=State, default=State.WAITING)
    created_at = models.DateTimeField(db_default=Now())
    due_at = models.DateTimeField(db_default=Now())
    tried_at = models.DateTimeField(null=True, blank=True)
    tries = models.PositiveIntegerField(default=0)
    problem = models.TextField(blank=True)

    class Meta:
        indexes = [
            models.Index(name="message_to_send", fields=["due_at"], condition=Q(state="waiting")),
            models.Index(name="message_by_try", fields=["user", "tried_at"]),
        ]

    def __str__(self) -> str:
        return self.subject

    @property
    def url(self) -> str:
        return self.address.url if self.address else self.mail_to


class Episode(models.Model):
    """A trouble that administrators have been told of, and that has not been over for long."""

    key = models.CharField(max_length=300, primary_key=True)
    seen_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.key
