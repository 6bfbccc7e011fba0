"""Teaches drf-spectacular about msgspec's structs, our tokens and our errors."""

import re
from typing import Any

import msgspec
from drf_spectacular import openapi
from drf_spectacular.extensions import OpenApiAuthenticationExtension, OpenApiSerializerExtension
from drf_spectacular.plumbing import ComponentIdentity, ResolvedComponent
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers


class ErrorDetail(msgspec.Struct):
    code: str
    message: str
    field: str | None


class Error(msgspec.Struct):
    """Every answer with a status of 400 or above."""

    error: ErrorDetail


class AutoSchema(openapi.AutoSchema):
    def get_summary(self) -> str:
        return re.split(r"\.(?:\s|$)", self.get_description())[0]

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        failure = {
            "description": "An error, with a message for people.",
            "content": {"application/json": {"schema": self._reference(Error, direction)}},
        }
        return {**super()._get_response_bodies(direction), "4XX": failure, "503": failure}

    def _get_request_for_media_type(self, serializer: Any, direction: Any = "request") -> Any:
        if isinstance(serializer, type) and issubclass(serializer, msgspec.Struct):
            required = any(field.required for field in msgspec.structs.fields(serializer))
            return self._reference(serializer, direction), required
        return super()._get_request_for_media_type(serializer, direction)

    def _reference(self, struct: Any, direction: Any) -> Any:
        return self.resolve_serializer(struct, direction).ref


class StructExtension(OpenApiSerializerExtension):
    target_class = "msgspec.Struct"
    match_subclasses = True

    def get_name(self, auto_schema: Any, direction: Any) -> str:
        return self.target.__name__

    def map_serializer(self, auto_schema: Any, direction: Any) -> Any:
        _, parts = msgspec.json.schema_components(
            [self.target], ref_template="#/components/schemas/{name}"
        )
        own = parts.pop(self.target.__name__)
        for name, schema in parts.items():
            part = ResolvedComponent(
                name, ResolvedComponent.SCHEMA, schema, ComponentIdentity(name)
            )
            auto_schema.registry.register_on_missing(part)
        return own

    def get_identity(self, auto_schema: Any, direction: Any) -> Any:
        return ComponentIdentity(self.target.__name__)


class TokenScheme(OpenApiAuthenticationExtension):
    target_class = "clustermgr.accounts.authentication.TokenAuthentication"
    match_subclasses = True
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> Any:
        return {"type": "http", "scheme": "bearer"}


def struct_field(struct: type[msgspec.Struct], **options: Any) -> serializers.Field:
    """A serializer field that passes a struct, or its plain form, straight to the renderer."""

    @extend_schema_field(struct)  # type: ignore[arg-type]
    class StructField(serializers.ReadOnlyField):
        pass

    return StructField(**options)


def only_our_api(endpoints: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """YARN's dialect has YARN's documentation, and the agents' routes are internal."""
    return [endpoint for endpoint in endpoints if endpoint[0].startswith("/api/v1/")]
