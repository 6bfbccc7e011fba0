from rest_framework.test import APIClient

from clustermgr.accounts import tokens
from clustermgr.web import longpoll


class Api(APIClient):
    """Paths that do not start with a slash are below /api/v1/."""

    def generic(self, method, path, *args, **kwargs):
        path = path if path.startswith(("/", "http")) else f"/api/v1/{path}"
        return super().generic(method, path, *args, **kwargs)

    def read(self, path, **query):
        response = self.get(path, query or None)
        assert response.status_code == 200, response.content
        return response.json()

    def rows(self, path, field, **query):
        return [row[field] for row in self.read(path, **query)["results"]]


def client_with(secret):
    return Api(headers={"Authorization": f"Bearer {secret}"})


def client_of(user, **options):
    return client_with(tokens.issue(user=user, **options).secret)


def error_of(response):
    """The status, code and field."""
    error = response.json()["error"]
    assert error.keys() == {"code", "message", "field"}
    return response.status_code, error["code"], error["field"]


def awaited_topics(response):
    """What a server would have waited for before sending this answer."""
    wait = longpoll.asked_for(response.wsgi_request.META, response.status_code)
    return wait and set(wait.topics)
