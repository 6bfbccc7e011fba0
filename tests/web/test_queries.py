"""Compiled querysets lean on the ORM's insides, so these also guard an upgrade of Django."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import User
from django.db import (
    IntegrityError,
    OperationalError,
    close_old_connections,
    connection,
    connections,
    transaction,
)
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from clustermgr.accounts.models import UnixIdentity
from clustermgr.web.queries import (
    ID_IN_IDS,
    Argument,
    Compiled,
    Keyed,
    PlannedOnce,
    Write,
    prefer_indexes,
    run,
    run_together,
)
from jobs.sql import as_array
from nodes.models import Node, NodeLabel

pytestmark = pytest.mark.django_db
AWKWARD = "it's 100%s \\ %(name)s"


def test_each_run_takes_its_own_arguments_as_text():
    by_name = Compiled(Node.objects.filter(name=Argument("name"), name__contains="%"))
    nodes = [Node.objects.create(name=name) for name in (AWKWARD, "5%", "plain")]
    assert [by_name.first(name=node.name) for node in nodes] == [*nodes[:2], None]


def test_rows_are_those_that_the_queryset_gives():
    Node.objects.create(name="a", cpus=4, facts_json={"gpus": [1]})
    nodes = Node.objects.defer("status_json").annotate(devices=F("facts_json__gpus"))
    found, expected = Compiled(nodes).first(), nodes.get()
    assert {**vars(found), "_state": None} == {**vars(expected), "_state": None}
    assert found.devices == [1]
    assert Compiled(nodes.values_list("name", "devices")).all() == [("a", [1])]
    assert Compiled(nodes.filter(cpus__gte=2**70)).all() == []


def test_related_rows_come_along_and_no_row_is_kept(django_assert_num_queries):
    UnixIdentity.objects.create(user=User.objects.create(username="alice"), account="al")
    identities = Compiled(UnixIdentity.objects.select_related("user"))
    with django_assert_num_queries(1):
        assert identities.first().user.username == "alice"
    User.objects.update(username="alicia")
    assert identities.first().user.username == "alicia"


def test_any_number_of_ids_share_one_kept_plan():
    ids = [Node.objects.create(name=name).pk for name in "abc"]
    names = Compiled(Node.objects.filter(ID_IN_IDS).order_by("pk").values_list("name", "instance"))
    assert [len(names.all(ids=as_array(ids[:count]))) for count in range(4)] == [0, 1, 2, 3]
    uses = "SELECT generic_plans + custom_plans FROM pg_prepared_statements WHERE statement ~ %s"
    assert run(uses, ['AS "name", "nodes_node"."instance"']) == [(4,)]


def test_a_prepared_statement_is_logged_and_fails_as_others_do():
    with CaptureQueriesContext(connection) as queries:
        assert run(PlannedOnce("SELECT %s::int"), [7]) == [(7,)]
    assert queries[0]["sql"] == "SELECT 7::int"
    with pytest.raises(IntegrityError), transaction.atomic():
        run(PlannedOnce("INSERT INTO nodes_nodelabel (name) VALUES (%s)"), [None])


def test_writes_that_run_together_keep_their_order_and_their_own_parameters():
    add = PlannedOnce("INSERT INTO nodes_nodelabel (name, exclusive) VALUES (%(name)s, true)")
    names = ["c", AWKWARD, "a"]
    with CaptureQueriesContext(connection) as queries:
        run_together(None, *(Write(add, {"name": name}) for name in names))
        run_together(None)
    assert len(queries) == 1
    assert list(NodeLabel.objects.order_by("pk").values_list("name", flat=True)) == names


def on_its_own_thread(work):
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(work).result()
        finally:
            thread.submit(connections.close_all)


def test_a_keyed_plan_is_kept_only_where_it_cannot_be_a_scan_and_after_a_reconnection_too():
    def kept_plans():
        run(Keyed("SELECT state FROM jobs_application WHERE id = ANY(%s::bigint[])"), ["{1}"])
        return [
            run(f"EXPLAIN EXECUTE {name}('{{1}}')", ())[0][0]
            for (name,) in run("SELECT name FROM pg_prepared_statements", ())
        ]

    def work():
        assert kept_plans() == []
        prefer_indexes()
        connection.close()
        return kept_plans()

    [plan] = on_its_own_thread(work)
    assert "Seq Scan" not in plan


def test_preferring_indexes_on_an_ended_connection_fails_as_any_query_does():
    def work():
        [(pid,)] = run("SELECT pg_backend_pid()", ())
        on_its_own_thread(lambda: run("SELECT pg_terminate_backend(%s, 60000)", [pid]))
        with pytest.raises(OperationalError):
            prefer_indexes()

    on_its_own_thread(work)


def test_a_connection_that_was_ended_is_replaced_before_the_next_request():
    def work():
        [(before,)] = run(PlannedOnce("SELECT pg_backend_pid()"), ())
        on_its_own_thread(lambda: run("SELECT pg_terminate_backend(%s, 60000)", [before]))
        close_old_connections()  # as each request begins
        return before, *run(PlannedOnce("SELECT pg_backend_pid()"), ())[0]

    before, after = on_its_own_thread(work)
    assert before != after
