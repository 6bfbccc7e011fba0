from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from nodes.models import Installation


@login_not_required
@require_safe
def healthz(request: HttpRequest) -> HttpResponse:
    """200 once the database answers. While it does not, the middleware answers 503."""
    Installation.objects.exists()
    return HttpResponse("ok\n", content_type="text/plain", headers={"Cache-Control": "no-store"})
