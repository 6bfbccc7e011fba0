import json

from django.test import Client

from clustermgr.accounts import tokens
from jobs import selection
from nodes.models import Installation

BASE = "/ws/v1/cluster"


class Yarn:
    """Calls the dialect with a user's token. Paths are below /ws/v1/cluster."""

    def __init__(self, user):
        self.client = Client(headers={"Authorization": f"Bearer {tokens.issue(user=user).secret}"})

    def call(self, method, path, body=None, **headers):
        is_xml = isinstance(body, str)
        data = body if is_xml or body is None else json.dumps(body)
        kind = "application/xml" if is_xml else "application/json"
        return self.client.generic(method, BASE + path, data or "", kind, headers=headers)

    def get(self, path):
        return self.ok("GET", path)

    def ok(self, method, path, body=None, status=200):
        response = self.call(method, path, body)
        assert response.status_code == status, response.content
        return response.json() if response.content else None

    def error(self, path, method="GET", body=None):
        """The status, exception and message, as one line."""
        response = self.call(method, path, body)
        error = response.json()["RemoteException"]
        assert error["javaClassName"].endswith(f".{error['exception']}")
        return f"{response.status_code} {error['exception']} {error['message']}"

    def app(self, job):
        return self.get(f"/apps/{id_of(job)}")["app"]

    def listed(self, query=""):
        return [app["id"] for app in self.get(f"/apps?{query}")["apps"].get("app", [])]


def id_of(thing):
    return selection.yarn_id(thing, Installation.load().stamp)
