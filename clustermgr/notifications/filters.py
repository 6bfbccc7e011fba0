from django_filters import FilterSet

from clustermgr.notifications.models import Address, Message


class AddressFilter(FilterSet):
    class Meta:
        model = Address
        fields: list[str] = []


class MessageFilter(FilterSet):
    class Meta:
        model = Message
        fields = ["state"]
