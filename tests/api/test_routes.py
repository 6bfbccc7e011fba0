"""Walks every route and method as every kind of caller, against the rules in route_rules.py."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
from django.contrib.admindocs.views import extract_views_from_urlpatterns, simplify_regex
from django.urls import get_resolver, resolve

from tests.api.route_rules import FOR_JOBS, FOR_JOBS_TO_READ, NOT_FOUND_PATHS, RULES
from tests.api.scene import PRIVATE

METHODS = {"GET", "POST", "PUT", "PATCH", "DELETE"}
API_PREFIXES = ("/api/", "/ws/", "/agent/")

ADMINS = {"admin's token", "admin's read-only token", "admin's login"}
OWNERS = {"owner's token", "owner's read-only token", "owner's login", "owner's job"}
# A job has its owner's rights over their own jobs, and none of an administrator's or manager's.
JOBS = {"owner's job", "admin's job", "queue manager's job"}
MANAGERS = {"queue manager's token", "queue manager's login"}
USERS = {"another user's token", "another user's login", *MANAGERS, *OWNERS, *ADMINS, *JOBS}
STRANGERS = {"anonymous", "monitor", "join token", "invitation"}
STRANGERS |= {"disabled user's token", "ended job"}
NODES = {"host's token", "another node's token"}
CALLERS = USERS | STRANGERS | NODES
ALLOWED = {
    "ANYONE": {"anonymous"},
    "PUBLIC": {"monitor", *USERS},
    "USER": USERS,
    "OWNER": OWNERS | ADMINS,
    "MANAGER": MANAGERS | OWNERS | ADMINS,
    "WRITER": {caller for caller in OWNERS | ADMINS if "read-only" not in caller},
    "SELF": OWNERS,
    "ADMIN": ADMINS,
    "NODE": NODES,
    "HOST": {"host's token"},
    "JOIN": {"join token"},
}


class Rule(NamedTuple):
    who: str
    method: str
    path: str
    body: str = ""

    @property
    def is_for_jobs(self):
        routes = FOR_JOBS + FOR_JOBS_TO_READ * (self.method == "GET")
        return self.path.removeprefix("/api/v1/").startswith(routes)

    def allows(self, caller):
        if caller in JOBS and not self.is_for_jobs:
            return False
        if self.method == "GET":
            return caller in ALLOWED[self.who]
        if self.path.startswith(API_PREFIXES):
            return caller in ALLOWED[self.who] and "read-only" not in caller
        return caller in ALLOWED[self.who] and "token" not in caller


def rules():
    return [Rule(*line.split(maxsplit=3)) for line in RULES.splitlines() if line]


def all_routes():
    """By their text, with the view of each. A last slash makes no new route."""
    found = extract_views_from_urlpatterns(get_resolver().url_patterns)
    return {(_plain(route), view) for view, route, *_ in found}


def route_of(path):
    match = resolve(urlsplit(path).path)
    return _plain(match.route), match.func


def _plain(route):
    return simplify_regex(route.replace("/^", "/")).rstrip("/")


def is_in_admin(route):
    return f"{route}/".startswith("/admin/")


def is_refusal(response):
    """A 404 counts: it is how a route keeps quiet about what belongs to others."""
    to_login = "login/?next=" in response.get("Location", "")
    return response.status_code in (401, 403, 404) or to_login


def test_every_route_has_a_rule(scene):
    ruled = {route_of(scene.fill(path)) for path in (*NOT_FOUND_PATHS, *(r.path for r in rules()))}
    assert sorted(text for text, _ in all_routes() - ruled if not is_in_admin(text)) == []


@pytest.mark.timeout(600)
def test_every_caller_gets_what_the_rules_say_and_sees_nothing_private(scene):
    broken = []
    for rule in rules():
        for caller in sorted(CALLERS):
            response = scene.call(caller, rule.method, rule.path, rule.body)
            story = f"{rule.method} {rule.path} by {caller}: {response.status_code}"
            # Such a route may take or refuse credentials that it does not need.
            is_free = rule.who == "ANYONE" and caller != "anonymous"
            is_wrong = not is_free and rule.allows(caller) == is_refusal(response)
            if is_wrong or response.status_code in (405, 500):
                broken.append(story)
            if response.wrote and not (is_free or rule.allows(caller)):
                broken.append(f"{story}, but it wrote")
            is_administrative = rule.who == "ADMIN" and response.wrote
            if is_administrative and "django_admin_log" not in response.wrote:
                broken.append(f"{story}, but it is not on record")
            if PRIVATE in response.shown and caller not in {*OWNERS, *ADMINS, "host's token"}:
                broken.append(f"{story}, with something private")
    assert not broken, "\n".join(broken)


def test_a_method_without_a_rule_works_for_nobody(scene):
    ruled, samples = set(), {}
    for rule in rules():
        route = route_of(scene.fill(rule.path))
        ruled.add((route, rule.method))
        samples[route] = rule
    unruled = []
    for route, rule in samples.items():
        mightiest = {"JOIN": "join token", "NODE": "host's token", "HOST": "host's token"}
        for method in sorted(method for method in METHODS if (route, method) not in ruled):
            response = scene.call(mightiest.get(rule.who, "admin's login"), method, rule.path)
            if response.status_code != 405:
                unruled.append(f"{method} {rule.path}: {response.status_code}")
    assert not unruled, "\n".join(unruled)


def test_the_whole_admin_is_closed_to_all_but_an_administrators_login(scene):
    paths = {re.sub(r"<[^>]*>", "1", f"{text}/") for text, _ in all_routes() if is_in_admin(text)}
    opened = [
        f"{method} {path} by {caller}"
        for path in sorted(paths - {"/admin/login/", "/admin/logout/"})
        for caller in sorted(CALLERS - {"admin's login"})
        for method in ("GET", "POST")
        # A 404 would not do here, since the ids are made up.
        if not is_refusal(answer := scene.call(caller, method, path)) or answer.status_code == 404
    ]
    assert not opened, "\n".join(opened)
    assert scene.call("admin's login", "GET", "/admin/").status_code == 200
