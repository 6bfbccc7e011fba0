from django.contrib.auth.models import User
from django_filters import BooleanFilter, CharFilter, FilterSet

from clustermgr.accounts.models import Token


class UserFilter(FilterSet):
    admin = BooleanFilter("is_superuser")
    active = BooleanFilter("is_active")
    group = CharFilter("groups__name")

    class Meta:
        model = User
        fields: list[str] = []


class TokenFilter(FilterSet):
    user = CharFilter("user__username")

    class Meta:
        model = Token
        fields = ["name", "read_only"]
