"""Everyone, administrators too, reaches only their own addresses and messages."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import caller
from clustermgr.notifications import addresses, serializers, services
from clustermgr.notifications.filters import AddressFilter, MessageFilter
from clustermgr.notifications.models import Address, Message
from clustermgr.web.api import ApiViewSet, body

_ID = "[0-9]{1,18}"


class AddressViewSet(ListModelMixin, ApiViewSet):
    """Where the caller is told. An address is a secret, so only its label is given back."""

    queryset = Address.objects.none()
    serializer_class = serializers.AddressSerializer
    filterset_class = AddressFilter
    lookup_value_regex = _ID
    ordering = "id"

    def get_queryset(self) -> QuerySet[Address]:
        return Address.objects.filter(user=self.request.user.pk)

    @extend_schema(request=serializers.NewAddress, responses={201: serializers.AddressSerializer})
    def create(self, request: Request) -> Response:
        """Add a mail address, or the URL of a chat or webhook."""
        address = addresses.add(caller(request), body(request, serializers.NewAddress).url)
        return Response(self.get_serializer(address).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        """Remove an address, with its messages."""
        addresses.find(caller(request), pk).delete()
        return Response(status=204)

    @extend_schema(request=None, responses={202: serializers.MessageSerializer})
    @action(["POST"], detail=True)
    def test(self, request: Request, pk: str) -> Response:
        """Store a message for it. Read that message again to see whether it was sent."""
        message = addresses.send_test(addresses.find(caller(request), pk))
        return Response(serializers.MessageSerializer(message).data, status=202)


class MessageViewSet(ListModelMixin, RetrieveModelMixin, ApiViewSet):
    """The caller's notifications of the last 30 days, sent or not."""

    queryset = Message.objects.none()
    serializer_class = serializers.MessageSerializer
    filterset_class = MessageFilter
    lookup_value_regex = _ID

    def get_queryset(self) -> QuerySet[Message]:
        return Message.objects.filter(user=self.request.user.pk)

    @extend_schema(responses=serializers.PreferenceSerializer)
    @action(["GET"], detail=False, filterset_class=None, pagination_class=None)
    def default(self, request: Request) -> Response:
        """When the caller is told about a job cluster that does not say."""
        notify = addresses.default_of(caller(request))
        return Response({"notify": notify, "services": services.allowed()})

    @extend_schema(request=serializers.NewPreference, responses=serializers.PreferenceSerializer)
    @default.mapping.post
    def set_default(self, request: Request) -> Response:
        """Set that."""
        addresses.set_default(caller(request), body(request, serializers.NewPreference).notify)
        return self.default(request)
