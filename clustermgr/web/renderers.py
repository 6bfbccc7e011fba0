from typing import Any

import msgspec
from rest_framework.renderers import BaseRenderer

# The hook serves subclasses of str, such as DRF's error details and Django's lazy text.
_encoder = msgspec.json.Encoder(enc_hook=lambda text: "".join(str(text)))


class JsonRenderer(BaseRenderer):
    """Also writes msgspec's structs, and ends with a newline for the sake of terminals."""

    media_type = "application/json"
    format = "json"
    charset = None

    def render(
        self, data: Any, accepted_media_type: Any = None, renderer_context: Any = None
    ) -> bytes:
        return b"" if data is None else _encoder.encode(data) + b"\n"
