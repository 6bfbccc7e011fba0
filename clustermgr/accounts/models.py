from collections.abc import Collection
from typing import Any

from django.contrib.auth.models import User
from django.core.validators import RegexValidator
from django.db import models
from django.db.models import Q
from django.db.models.signals import pre_save
from django.dispatch import receiver
from django.utils import timezone


class UnixIdentity(models.Model):
    """The account that a user's jobs run as. Only administrators set it."""

    user = models.OneToOneField(User, models.CASCADE, related_name="unix")
    account = models.CharField(
        max_length=255,
        unique=True,
        validators=[RegexValidator(r"\A[\w.@][\w.@-]*\$?\Z", "This is not a Unix account name.")],
    )

    class Meta:
        verbose_name = "Unix identity"
        verbose_name_plural = "Unix identities"

    def __str__(self) -> str:
        return self.account


class OidcIdentity(models.Model):
    """Who a user is at the OpenID Connect provider."""

    user = models.ForeignKey(User, models.CASCADE, related_name="oidc_identities")
    issuer = models.CharField(max_length=255)
    subject = models.CharField(max_length=255, help_text="The provider's lasting id for them.")
    name = models.CharField(max_length=255, help_text="As it was when they first logged in.")

    class Meta:
        verbose_name = "OpenID identity"
        verbose_name_plural = "OpenID identities"
        constraints = [
            models.UniqueConstraint(name="one_user_per_subject", fields=["issuer", "subject"])
        ]

    def __str__(self) -> str:
        return self.name


class Token(models.Model):
    """A secret that stands for a user or a node. Only its hash is stored."""

    class Kind(models.TextChoices):
        USER = "user"
        NODE = "node"
        JOIN = "join"  # traded by an agent for a node's token
        LINK = "link"  # a one-time login or invitation link

    kind = models.CharField(max_length=4, choices=Kind, default=Kind.USER)
    user = models.ForeignKey(User, models.CASCADE, null=True, blank=True, related_name="tokens")
    name = models.CharField(max_length=255, blank=True)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    read_only = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="token_names_its_user",
                condition=Q(kind__in=["node", "join"]) | Q(user__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return self.name or f"{self.kind} token {self.pk}"

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class LoginFailure(models.Model):
    """A recent login that did not succeed. Too many pause further tries."""

    username = models.CharField(max_length=150)
    address = models.CharField(max_length=64)
    at = models.DateTimeField(auto_now_add=True, db_index=True)

    def __str__(self) -> str:
        return f"{self.username} from {self.address}"


def end_links(user: User) -> None:
    """Whoever holds a one-time link can take the account, so none outlives its purpose."""
    user.tokens.filter(kind=Token.Kind.LINK, revoked_at=None).update(revoked_at=timezone.now())


def forget_failures(user: User) -> None:
    LoginFailure.objects.filter(username=user.username).delete()


# A signal, because Django's own forms and `changepassword` also save users.
@receiver(pre_save, sender=User)
def _when_the_way_in_changes(
    instance: User, raw: bool, update_fields: Collection[str] | None, **_: Any
) -> None:
    saved = {"password", "is_active"}.intersection(update_fields or ("password", "is_active"))
    if raw or instance.pk is None or not saved:
        return
    as_it_was = {name: getattr(instance, name) for name in saved}
    if not User.objects.filter(pk=instance.pk, **as_it_was).exists():
        end_links(instance)
        forget_failures(instance)
