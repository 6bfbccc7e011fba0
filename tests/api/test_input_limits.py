"""Whatever a request's body may hold has a limit, and what is past it is refused cheaply."""

import json
import re
import tracemalloc

from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.api.test_routes import rules

# Bounded by the size of the body or of a job's description, or checked against a list of names.
BOUNDED_OTHERWISE = re.compile(
    r"(Submission|Origin|Change)\..*|\w*Selection\.status|Delivered\.last_event"
    r"|(Drain|Resume)\.gpu|NewAddress\.url|UserChange\.max"
)
BOUNDS = {
    "string": {"maxLength", "pattern", "format"},
    "integer": {"maximum", "exclusiveMaximum"},
    "number": {"maximum", "exclusiveMaximum"},
    "array": {"maxItems"},
    "object": {"maxProperties", "propertyNames", "properties"},
}


class Schema:
    def __init__(self, scene):
        answer = scene.call("admin's token", "GET", "/api/v1/schema/?format=json")
        self.whole = json.loads(answer.shown)

    def named(self, shape):
        name = shape["$ref"].rpartition("/")[2]
        return name, self.whole["components"]["schemas"][name]

    def bodies(self):
        for path, methods in self.whole["paths"].items():
            for method, operation in methods.items():
                content = operation.get("requestBody", {}).get("content", {})
                if "$ref" in (shape := content.get("application/json", {}).get("schema", {})):
                    yield method.upper(), re.sub(r"\{\w+\}", "[^/]+", path), shape

    def unbounded(self, shape, field=""):
        if "$ref" in shape:
            name, shape = self.named(shape)
            for key, inner in shape.get("properties", {}).items():
                yield from self.unbounded(inner, f"{name}.{key}")
        bounds = BOUNDS.get(shape.get("type"))
        if bounds and not shape.keys() & {*bounds, "enum"}:
            yield field
        for inner in (
            *alternatives(shape)[1:],
            shape.get("items"),
            shape.get("additionalProperties"),
        ):
            if isinstance(inner, dict):
                yield from self.unbounded(inner, field)


def alternatives(shape):
    return [shape, *shape.get("anyOf", ()), *shape.get("oneOf", ())]


def too_large(shape):
    """Values that are one past each limit that the field states."""
    for each in alternatives(shape):
        if "maxLength" in each:
            yield "x" * (each["maxLength"] + 1)
        if "maximum" in each:
            yield int(each["maximum"]) + 1
        if each.get("maxItems", 10**6) <= 10_000:
            yield ["x"] * (each["maxItems"] + 1)
        if "maxProperties" in each:
            yield {f"x{number}": 1 for number in range(each["maxProperties"] + 1)}


def test_every_field_has_a_limit_and_past_it_costs_little(scene):
    schema, wrong, tried = Schema(scene), [], 0
    for method, path, body in schema.bodies():
        wrong += [name for name in schema.unbounded(body) if not BOUNDED_OTHERWISE.fullmatch(name)]
        rule = next(
            each
            for each in rules()
            if each.method == method and re.fullmatch(path, scene.fill(each.path))
        )
        caller = "admin's token" if rule.who == "ADMIN" else "owner's token"
        for field, shape in schema.named(body)[1].get("properties", {}).items():
            for value in too_large(shape):
                sent = json.dumps(json.loads(scene.fill(rule.body) or "{}") | {field: value})
                tracemalloc.start()
                with CaptureQueriesContext(connection) as queries:
                    answer = scene.call(caller, method, rule.path, sent)
                _, peak = tracemalloc.get_traced_memory()
                tracemalloc.stop()
                tried += 1
                is_cheap = len(queries) < 12 and peak < 16 * 2**20 and not answer.wrote
                if not (answer.status_code == 400 and field in answer.shown and is_cheap):
                    wrong.append(
                        f"{rule.path} {field}: {answer.shown[:100]}, {len(queries)}, {peak}"
                    )
    assert not wrong, "\n".join(wrong)
    assert tried > 100


def test_a_deeply_nested_body_is_refused_on_every_route(scene):
    nest = "[" * 100_000 + "]" * 100_000
    callers = {"NODE": "host's token", "JOIN": "join token", "ADMIN": "admin's token"}
    for rule in rules():
        if rule.method != "GET" and rule.body.startswith("{"):
            for field in ("other", *json.loads(scene.fill(rule.body))):
                caller, body = callers.get(rule.who, "owner's token"), f'{{"{field}": {nest}}}'
                answer = scene.call(caller, rule.method, rule.path, body)
                assert 400 <= answer.status_code < 500, (rule.path, field)


def test_a_dags_runner_gets_ids_for_only_so_many_nodes_at_once(scene):
    body = json.dumps({"nodes": [{"number": 0, "state": "SUBMITTING"}] * 1001})
    answer = scene.call("owner's token", "POST", "/api/v1/dags/{dag}/sync/", body)
    assert (answer.status_code, answer.wrote) == (400, set())
