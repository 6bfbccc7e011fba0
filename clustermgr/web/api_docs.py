from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from clustermgr.web.access import page


@page(public=True)
def api_docs(request: HttpRequest) -> HttpResponse:
    """Swagger UI on a page of our own: drf-spectacular's has inline scripts and styles."""
    return render(request, "api/docs.html")
