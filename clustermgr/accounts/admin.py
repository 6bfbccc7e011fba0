from datetime import datetime
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.admin.forms import AdminAuthenticationForm
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from clustermgr.accounts import audit, tokens, users
from clustermgr.accounts.access import login_command
from clustermgr.accounts.admin_base import (
    Admin,
    HistoryAdmin,
    chosen,
    confirmed_action,
    link,
    link_to,
    show_secrets,
)
from clustermgr.accounts.forms import LoginForm
from clustermgr.accounts.models import LoginFailure, OidcIdentity, Token, UnixIdentity
from clustermgr.accounts.permissions import caller
from clustermgr.control import cautions, people
from clustermgr.core.network import is_local
from clustermgr.web.templatetags.words import with_code


class AdminLoginForm(LoginForm, AdminAuthenticationForm):
    """Throttled like the other."""


admin.site.login_form = AdminLoginForm
# Django's own forms offer permissions, which mean nothing here, and bypass `users`' rules.
admin.site.unregister([User, Group])


class UserForm(forms.ModelForm):
    account = forms.CharField(
        label="Unix account",
        max_length=255,
        required=False,
        help_text="The account that this user's jobs run as.",
    )
    administrator = forms.BooleanField(
        required=False, help_text="May see and change everything, here and on the pages."
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["account"] = users.account_of(self.instance)
        self.initial["administrator"] = self.instance.is_superuser


@admin.register(User)
class UserAdmin(Admin):
    form = UserForm
    fields = [
        *("username", "account", "administrator", "groups"),
        *("first_name", "last_name", "email", "is_active"),
    ]
    autocomplete_fields = ["groups"]
    list_display = ["username", "account", "is_administrator", "is_active", "last_login", "work"]
    list_filter = ["is_active", "is_superuser", "groups"]
    list_select_related = ["unix"]
    search_fields = ["username", "first_name", "last_name", "email", "unix__account"]
    ordering = ["username"]
    actions = [
        "invite",
        confirmed_action(
            "Disable",
            "Their logins and tokens stop working at once. Their jobs and history stay.",
            lambda user, _: users.disable(user),
        ),
        confirmed_action(
            "Enable", "They then need a new invitation.", lambda user, _: users.enable(user)
        ),
    ]

    def describe(self, row: User) -> audit.Values:
        return users.describe(row)

    @admin.display(description="Unix account", ordering="unix__account")
    def account(self, user: User) -> str | None:
        return users.account_of(user)

    @admin.display(description="Administrator", boolean=True, ordering="is_superuser")
    def is_administrator(self, user: User) -> bool:
        return user.is_superuser

    def work(self, user: User) -> str:
        return link("Job clusters", "admin:jobs_jobcluster_changelist", query=f"?owner={user.pk}")

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        # Queues and placement rules name users, so a new name would drop their rights.
        return ["username", "is_active"] if obj else ["is_active"]

    def save_model(self, request: HttpRequest, user: User, form: Any, change: bool) -> None:
        if not change:
            added = users.add(user.username)
            user.pk, user.password = added.pk, added.password
        user.save()
        users.set_account(user, form.cleaned_data["account"] or None)
        users.set_administrator(user, form.cleaned_data["administrator"])
        if change and "account" in form.changed_data:
            for warning in cautions.about_user(user):
                messages.warning(request, with_code(warning))

    def response_add(
        self, request: HttpRequest, obj: User, post_url_continue: Any = None
    ) -> HttpResponse:
        return self.invite(request, User.objects.filter(pk=obj.pk))

    @admin.action(description="Invite the selected users, or let them reset their passwords")
    def invite(self, request: HttpRequest, invited: QuerySet[User]) -> HttpResponse:
        found = chosen(invited)
        return show_secrets(
            request,
            "admin/invitations.html",
            title="Invitations",
            invitations=[
                (users.invite(user, caller(request)), cautions.about_user(user))
                for user in found
                if user.is_active
            ],
            disabled=[user for user in found if not user.is_active],
            local_url=settings.SERVER_URL if is_local(settings.SERVER_URL) else None,
        )


class GroupForm(forms.ModelForm):
    def clean_name(self) -> str:
        name, others = self.cleaned_data["name"], Group.objects.exclude(pk=self.instance.pk)
        if "name" in self.changed_data and (namesake := others.filter(name__iexact=name).first()):
            raise forms.ValidationError(f'There is already a group "{namesake}".')
        if "name" in self.changed_data and name == "*":
            raise forms.ValidationError("In a queue's rules, * is everyone. Choose another name.")
        return name


class Members(admin.TabularInline):
    model = User.groups.through
    autocomplete_fields = ["user"]
    verbose_name = "member"
    extra = 1


@admin.register(Group)
class GroupAdmin(Admin):
    form = GroupForm
    fields = ["name"]
    search_fields = ["name"]
    ordering = ["name"]
    list_display = ["name", "members"]
    inlines = [Members]
    delete_confirmation_template = delete_selected_confirmation_template = "admin/delete_named.html"

    def describe(self, row: Group) -> audit.Values:
        return {"name": row.name, "members": list(row.user_set.order_by("username"))}

    def save_model(self, request: HttpRequest, group: Group, form: Any, change: bool) -> None:
        group.save()
        if change and "name" in form.changed_data:
            changed = people.rename_group(caller(request), form.initial["name"], group.name)
            messages.info(request, " ".join(["Its rights go with it.", *changed.said]))
            for warning in changed.warnings:
                messages.warning(request, warning)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        return [], {}, set(), list(filter(None, map(cautions.rules_naming, objs)))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Group]:
        return super().get_queryset(request).annotate(member_count=Count("user"))

    def members(self, group: Any) -> str:
        query = f"?groups__id__exact={group.pk}"
        return link(group.member_count, "admin:auth_user_changelist", query=query)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_change_permission(request)


class TokenForm(forms.ModelForm):
    def clean_user(self) -> User:
        user = self.cleaned_data["user"]
        if not user.is_active:
            raise forms.ValidationError(f"{user} is disabled. Enable them first.")
        return user

    def clean_expires_at(self) -> datetime | None:
        end = self.cleaned_data["expires_at"]
        if end and end <= timezone.now():
            now = f"{timezone.localtime():%Y-%m-%d %H:%M %Z}"
            raise forms.ValidationError(f"That is past: it is now {now}. Leave it empty for never.")
        return end


@admin.register(Token)
class TokenAdmin(Admin):
    form = TokenForm
    list_display = [
        *("__str__", "status", "kind", "owner", "read_only"),
        *("created_at", "last_used_at", "expires_at", "revoked_at"),
    ]
    list_filter = ["kind", "read_only", ("revoked_at", admin.EmptyFieldListFilter)]
    list_select_related = ["user"]
    search_fields = ["name", "user__username"]
    ordering = ["-pk"]
    autocomplete_fields = ["user"]
    actions = [
        confirmed_action(
            "Revoke",
            "Whatever uses them stops working at once. This cannot be undone.",
            lambda token, _: tokens.revoke(token),
        )
    ]

    def owner(self, token: Token) -> str | None:
        return link_to(token.user) if token.user else None

    def status(self, token: Token) -> str:
        if token.revoked_at:
            return "Revoked"
        if token.has_expired:
            return "Expired"
        return "Its user is disabled" if token.user and not token.user.is_active else "Live"

    def get_fields(self, request: HttpRequest, obj: Token | None = None) -> Any:
        record = ["status", "kind", "created_at", "last_used_at", "revoked_at"] if obj else []
        return ["user", "name", "read_only", "expires_at", *record]

    def get_readonly_fields(self, request: HttpRequest, obj: Token | None = None) -> list[str]:
        if obj is None:
            return []
        # A dead token stays dead, and only a user's own token heeds its name and `read_only`.
        is_open = self.status(obj) == "Live"
        editable = ["name", "read_only", "expires_at"] if obj.kind == Token.Kind.USER else []
        return [
            name for name in self.get_fields(request, obj) if not (is_open and name in editable)
        ]

    def get_form(self, request: HttpRequest, obj: Any = None, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, *args, **kwargs)
        if obj is None:
            form.base_fields["user"].required = True
        return form

    def save_model(self, request: HttpRequest, token: Any, form: Any, change: bool) -> None:
        if not change:
            tokens.require_new_name(token.user, token.name)
            issued, token.secret = tokens.issue(Token.Kind.USER, token.user)
            token.pk, token.digest = issued.pk, issued.digest
        # Not every field, or a revocation made meanwhile would be undone.
        token.save(update_fields=["name", "read_only", "expires_at"])

    def response_add(
        self, request: HttpRequest, obj: Any, post_url_continue: Any = None
    ) -> HttpResponse:
        return show_secrets(
            request,
            "admin/token.html",
            title=f"{obj.user}'s new token",
            secret=obj.secret,
            expires_at=obj.expires_at,
            login=login_command(request),
        )


@admin.register(UnixIdentity)
class UnixIdentityAdmin(HistoryAdmin):
    """Edited on the user's page."""

    list_display = ["account", "owner"]
    list_select_related = ["user"]
    search_fields = ["account", "user__username"]

    def owner(self, identity: UnixIdentity) -> str:
        return link_to(identity.user)


@admin.register(OidcIdentity)
class OidcIdentityAdmin(HistoryAdmin):
    """Deleting one parts the user from that login. Only disabling them keeps the person out."""

    list_display = ["name", "owner", "issuer"]
    list_select_related = ["user"]
    search_fields = ["name", "user__username"]

    def owner(self, identity: OidcIdentity) -> str:
        return link_to(identity.user)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_view_permission(request)


@admin.register(LoginFailure)
class LoginFailureAdmin(HistoryAdmin):
    """Deleting them lets a throttled user try again at once."""

    list_display = ["username", "address", "at"]
    search_fields = ["username", "address"]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_view_permission(request)


@admin.register(LogEntry)
class LogEntryAdmin(HistoryAdmin):
    """Every administrative change, from any surface. Each row's own History has its part."""

    list_display = ["action_time", "user", "content_type", "object_repr", "change"]
    list_filter = ["action_time", "action_flag"]
    list_select_related = ["user", "content_type"]
    search_fields = ["user__username__exact", "object_repr", "change_message"]

    def change(self, entry: LogEntry) -> str:
        return entry.get_change_message()
