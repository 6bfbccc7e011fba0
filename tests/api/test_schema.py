"""The OpenAPI schema is valid, and schemathesis finds no call that departs from it."""

import io
import json
import os
import re
from collections import defaultdict
from urllib.parse import urlsplit

import hypothesis
import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.core.signals import request_finished, request_started
from django.db import close_old_connections, transaction
from schemathesis import checks

from tests.api.test_routes import rules

# For a longer hunt: SCHEMA_EXAMPLES=200 pytest tests/api/test_schema.py --timeout 0
EXAMPLES = int(os.environ.get("SCHEMA_EXAMPLES", 4))
KEPT_OUT = {401, 403, 404}
CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_the_schema_is_valid_and_made_without_warnings():
    call_command("spectacular", validate=True, fail_on_warn=True, stdout=io.StringIO())


@pytest.fixture
def handler():
    """Django's handler, kept from closing the connection that holds the test's transaction."""
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield WSGIHandler()
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


def real_names(scene, path):
    """Values that exist, since made-up ones would get little but 404s."""
    names = scene.names
    kinds = {"tokens": "token", "schedules": "schedule", "dags": "dag"}
    kinds |= {"addresses": "address", "messages": "message"}
    return {
        "id": names[next((kinds[part] for part in path.split("/") if part in kinds), "cluster")],
        "job": names["failed"],
        "attempt_id": names["failed_attempt"],
        "container_id": names["container"],
        "digest": names["digest"],
        "name": "busy" if "/nodes/" in path else "spare" if "/labels/" in path else "root.default",
        "label": "spare",
        "username": "alice",
        "ids": [str(names["cluster"])],
    }


def test_no_generated_call_gets_a_server_error_or_an_undeclared_answer(scene, handler):
    admin, owner = scene.headers("admin's token"), scene.headers("owner's token")
    schema = schemathesis.openapi.from_wsgi("/api/v1/schema/", handler, headers=admin)
    statuses = defaultdict(set)

    def try_out(operation, examples):
        headers = owner if "/notifications/" in operation.path else admin  # each sees their own
        cases = hypothesis.strategies.one_of(
            operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
        )

        @hypothesis.settings(
            max_examples=examples,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(
            case=cases, made_up=hypothesis.strategies.sampled_from([False, False, True])
        )
        def run(case, made_up):
            real = {} if made_up else real_names(scene, operation.path)
            for part in (case.path_parameters, case.body):
                if isinstance(part, dict):
                    part.update({name: real[name] for name in part.keys() & real.keys()})
            with transaction.atomic():
                answer = case.call_and_validate(headers=headers, checks=CHECKS)
                statuses[operation.label].add(answer.status_code)
                transaction.set_rollback(True)

        run()

    for operation in (found.ok() for found in schema.get_all_operations()):
        try_out(operation, EXAMPLES)
        # Hypothesis also draws on whichever modules are loaded, so a few calls may all miss.
        if statuses[operation.label] <= KEPT_OUT:
            try_out(operation, 15 * EXAMPLES)
    assert {200, 201, 204, 400} <= set().union(*statuses.values())
    kept_out = {label for label, seen in statuses.items() if seen <= KEPT_OUT}
    assert kept_out <= {"POST /api/v1/login/"}  # no made-up password is right


def test_the_schema_leaves_out_no_route(scene):
    paths = json.loads(scene.call("admin's token", "GET", "/api/v1/schema/?format=json").shown)
    described = [
        (method.upper(), re.sub(r"\{\w+\}", "[^/]+", path))
        for path, methods in paths["paths"].items()
        for method in methods
    ]
    asked = {(rule.method, urlsplit(scene.fill(rule.path)).path) for rule in rules()}
    left_out = {
        path
        for method, path in asked
        if path.startswith("/api/v1/")
        and not any(method == its and re.fullmatch(pattern, path) for its, pattern in described)
    }
    assert left_out <= {"/api/v1/", "/api/v1/docs/", "/api/v1/schema/"}  # they are about the API
