"""The agent's side of sync, with no network and a clock that only moves when told."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json
from msgspec.structs import replace

from clustermgr.agent import backlog
from clustermgr.agent.backlog import Backlog
from clustermgr.agent.link import TooLarge
from clustermgr.agent.protocol import (
    BATCH_SECONDS,
    FIRST_REPORT_SECONDS,
    LONGEST_RETRY_SECONDS,
    Protocol,
)
from clustermgr.agent.replies import read_reply
from clustermgr.agent.unsent import REPORT_BYTES
from clustermgr.core.errors import Unreachable
from clustermgr.core.frames import Purpose
from clustermgr.core.messages import (
    Call,
    ClusterSpec,
    Desired,
    GpuUse,
    Launch,
    NodeFacts,
    NodeStatus,
    OutputPiece,
    Report,
    ResultFile,
    SyncReply,
)
from clustermgr.core.resources import Resources
from clustermgr.core.samples import Sample
from clustermgr.core.specs import JobSpec
from clustermgr.core.states import Ending, Stream

FACTS = NodeFacts(agent_version="1", boot_id="b", capacity=Resources(8, 1024, 0))


def reply(version, desired=(), *, launch=(), standby=(), epoch="e1", **fields):
    shape = {
        "name": "c",
        "cluster": 1,
        "index": 0,
        "attempt": 1,
        "group": 1,
        "booked": Resources(1),
    }
    return SyncReply(
        epoch=epoch,
        version=version,
        heartbeat_seconds=10,
        desired=[each if isinstance(each, Desired) else Desired(each) for each in desired],
        launches=[Launch(container=n, standby=n in standby, **shape) for n in (*launch, *standby)],
        clusters={1: ClusterSpec(JobSpec(command=["true"]), [], "alice", "alice")},
        **fields,
    )


def ended(container):
    return Report(container, started_at=1, ending=Ending.EXITED, exit_code=0)


class Agent:
    """A protocol that has greeted the server, and whose wait is parked."""

    def __init__(self):
        self.protocol, self.now, self.wait = Protocol("instance"), 100.0, None
        self.protocol.describe(FACTS, NodeStatus(), self.now)
        self.greeting = self.report()
        self.answer(self.greeting, reply(1))
        self.report(after=5)

    def report(self, after=0):
        """The request with news that is due after that long, if any."""
        self.now += after
        due = {request.wait: request for request in self.protocol.requests(self.now, self.now)}
        self.wait = due.get(True, self.wait)
        return due.get(False)

    def answer(self, request, reply):
        return self.protocol.answered(request, reply, self.now)

    def told(self, reply):
        return self.answer(self.wait, reply)

    def heard(self, *reports, output=()):
        self.protocol.heard(reports, output, self.now)


@pytest.fixture
def agent():
    return Agent()


def test_at_rest_there_is_one_wait_per_heartbeat_and_it_carries_the_status(agent):
    assert (agent.greeting.facts, agent.wait.facts, agent.wait.version) == (FACTS, None, 1)
    assert agent.protocol.due_at == math.inf
    agent.protocol.describe(FACTS, NodeStatus(cpus_used=2), agent.now)
    agent.told(None)
    assert agent.report(after=1) is None
    assert agent.wait.status.cpus_used == 2


def test_a_very_short_job_is_reported_before_the_next_wait(agent):
    answered = agent.wait
    agent.told(reply(2, [7], launch=[7]))
    agent.heard(ended(7))
    assert agent.report().reports == [ended(7)]
    assert agent.wait is answered
    agent.report(after=FIRST_REPORT_SECONDS)
    assert agent.wait.version == 2


def test_samples_wait_for_a_request_and_are_kept_unless_they_are_too_large(agent):
    samples = [Sample(7, second, 10, 1, 100) for second in (10, 20)]
    for sample in samples:
        agent.protocol.describe(FACTS, NodeStatus(samples=[sample]), agent.now)
    assert agent.protocol.due_at == math.inf
    agent.told(None)
    for error in (Unreachable("No answer."), TooLarge("http://proxy")):
        agent.report(after=1)
        assert agent.wait.status.samples == samples
        agent.protocol.failed(agent.wait, agent.now, error)
    agent.report(after=1)
    assert agent.wait.status.samples == []


def test_a_faulty_gpu_does_not_wait_for_the_heartbeat(agent):
    agent.protocol.describe(FACTS, NodeStatus(gpus=[GpuUse(0, problem="lost")]), agent.now)
    assert agent.report().status.gpus[0].problem == "lost"


def test_a_change_of_health_does_not_wait_for_the_heartbeat(agent):
    agent.protocol.describe(FACTS, NodeStatus(problem="full"), agent.now)
    assert agent.report().status.problem == "full"


def test_facts_are_sent_again_when_asked_for_or_lost(agent):
    agent.told(reply(1, send_facts=True))
    agent.protocol.failed(agent.report(), agent.now)
    assert agent.report(after=1).facts == FACTS


def test_a_repeated_or_late_reply_starts_nothing_twice(agent):
    first = reply(2, [7], launch=[7])
    assert [start.launch.container for start in agent.told(first).starts] == [7]
    assert not agent.told(first)
    agent.heard(ended(7))
    for version in (2, 3):  # whether or not recording the end moved the version
        agent.answer(agent.report() or agent.greeting, reply(version))
        assert not agent.told(first)
    assert not agent.protocol.held


def test_a_new_epoch_wins_whatever_its_version_and_the_old_one_never_returns(agent):
    asked_before = agent.wait
    assert agent.told(reply(0, [7], launch=[7], epoch="e2")).starts
    assert not agent.answer(asked_before, reply(9, [8], launch=[8], epoch="e1"))
    assert (agent.protocol.epoch, agent.protocol.version) == ("e2", 0)


def test_a_container_that_was_stopped_before_it_arrived_never_starts(agent):
    assert not agent.told(reply(2, [Desired(7, stop=True)], launch=[7])).starts
    assert agent.report().reports == [Report(7, ending=Ending.NEVER_STARTED)]


def test_only_what_changed_reaches_the_executor(agent):
    agent.told(reply(2, [7], launch=[7]))
    assert not agent.told(reply(3, [Desired(7, stdout_bytes=9)]))
    fields = [{"time_limit_seconds": 5}, {"signals": [10]}, {"stop": True}, {}]
    for version, field in enumerate([*fields, {"idle_seconds": 5}, {}, {"stop_in_seconds": 9}, {}]):
        wanted = Desired(7, **field)
        assert agent.told(reply(4 + version, [wanted])).changes == [wanted]


def test_a_call_is_answered_once_however_often_it_is_repeated(agent):
    first, second = (Call(id=name, container=7, purpose=Purpose.EXEC, url="") for name in "ab")
    assert agent.told(reply(2, calls=[first])).calls == [first]
    assert agent.told(reply(3, calls=[second])).calls == [second]
    assert not agent.told(reply(3, calls=[first, second]))


def test_a_stale_container_is_held_until_it_is_dead(agent):
    agent.heard(Report(7, started_at=1))
    orders = agent.answer(agent.report(after=1), reply(5))
    assert (orders.changes, orders.forget) == ([Desired(7, stop=True)], [])
    agent.heard(ended(7))
    request = agent.report()
    assert request.holding == [7]
    assert agent.answer(request, reply(5)).forget == [7]
    assert agent.report().holding == []


def test_an_end_goes_at_once_and_a_start_waits_in_case_it_follows(agent):
    agent.told(reply(2, [7], launch=[7]))
    agent.heard(Report(7, started_at=1))
    assert agent.report(after=BATCH_SECONDS / 10) is None
    agent.heard(ended(7))
    assert agent.report().reports == [ended(7)]


def test_with_standbys_a_flood_is_sent_in_batches(agent):
    containers = range(1, 1001)
    agent.told(reply(2, containers, launch=[1], standby=containers[1:]))
    batches, first_wait = [], agent.wait
    for container in containers:
        agent.heard(ended(container), *[Report(container + 1, started_at=1)][: 1000 - container])
        if request := agent.report(after=0.001):
            batches.append([report.container for report in request.reports if report.ending])
            agent.answer(request, reply(2 + container, containers[container:]))
        assert agent.wait is first_wait or container >= 999  # none is left on standby
    assert 10 <= len(batches) <= 20
    assert [container for batch in batches for container in batch] == list(containers)


def test_a_lost_request_is_said_again_with_growing_pauses(agent):
    piece = OutputPiece(7, Stream.STDOUT, 0, b"hi")
    agent.told(reply(2, [7], launch=[7]))
    agent.heard(ended(7), output=[piece])
    pauses = []
    for _ in range(9):
        request = agent.report(after=pauses[-1] + 1e-6 if pauses else 0)
        assert (request.reports, request.output) == ([ended(7)], [piece])
        agent.protocol.failed(request, agent.now)
        pauses.append(round(agent.protocol.due_at - agent.now, 3))
    assert pauses == sorted(pauses)
    assert pauses[0] < pauses[-1] == LONGEST_RETRY_SECONDS


def test_news_that_comes_while_a_request_is_out_is_not_taken_as_sent(agent):
    agent.told(reply(2, [7], launch=[7]))
    agent.heard(Report(7, started_at=1), output=[OutputPiece(7, Stream.STDOUT, 0, b"a")])
    request = agent.report(after=1)
    agent.heard(ended(7), output=[OutputPiece(7, Stream.STDOUT, 1, b"b")])
    assert agent.report() is None
    assert agent.answer(request, reply(2, [7])).delivered[0].offset == 1
    request = agent.report()
    assert (request.reports, request.output) == (
        [ended(7)],
        [OutputPiece(7, Stream.STDOUT, 1, b"b")],
    )


def test_an_end_follows_its_output_and_a_flood_holds_up_no_other_job(agent):
    agent.told(reply(2, [7, 8], launch=[7, 8]))
    flood = OutputPiece(7, Stream.STDOUT, 0, bytes(3 * REPORT_BYTES))
    agent.heard(ended(7), ended(8), output=[flood, OutputPiece(8, Stream.STDERR, 0, b"hi")])
    first = agent.report()
    assert first.reports == [Report(7, started_at=1), ended(8)]
    assert [piece.container for piece in first.output] == [8, 7]
    agent.answer(first, reply(3, [7]))
    second = agent.report()
    assert second.reports == [ended(7)]
    assert first.output[1].data + second.output[0].data == flood.data


def test_a_report_that_the_server_could_not_record_is_sent_again_after_a_pause(agent):
    agent.told(reply(2, [7, 8], launch=[7, 8]))
    agent.heard(ended(7), ended(8), output=[OutputPiece(7, Stream.STDOUT, 0, b"a")])
    first = agent.report()
    assert first.resends
    assert agent.wait.resends  # or it is taken for a 1.0.0 that is stuck
    agent.answer(first, reply(3, [7], unrecorded=[7]))
    assert agent.report() is None
    second = agent.report(after=1)
    assert (second.reports, second.output) == ([ended(7)], [])


def through_proxy(agent, limit):
    """Report until nothing is left. Returns what arrived, and how many requests were refused."""
    reports, output, refusals = {}, {}, 0
    while request := agent.report(after=LONGEST_RETRY_SECONDS):
        if len(json.encode(request)) > limit:
            refusals += 1
            assert refusals < 30
            agent.protocol.failed(request, agent.now, TooLarge("http://proxy"))
            continue
        reports |= {report.container: report for report in request.reports}
        for piece in request.output:
            output[piece.container] = output.get(piece.container, b"") + piece.data
        agent.answer(request, None)
    return reports, output, refusals


def with_files(report, count):
    return replace(report, results=[ResultFile(f"out/{n}", "0" * 64) for n in range(count)])


@pytest.mark.parametrize("limit", [2**20, 300_000])
def test_all_news_gets_through_a_proxy_and_nginxs_default_refuses_none(agent, limit):
    reports = {n: with_files(ended(n), 5) for n in range(2000)}
    output = dict.fromkeys(range(2000), b"a line") | {0: bytes(3 * 2**20)}
    pieces = [OutputPiece(n, Stream.STDOUT, 0, data) for n, data in output.items()]
    agent.heard(*reports.values(), output=pieces)
    *arrived, refusals = through_proxy(agent, limit)
    assert arrived == [reports, output]
    assert bool(refusals) == (limit < 2**20)


def test_only_a_list_of_files_that_cannot_pass_even_alone_fails_its_job(agent):
    stopped = with_files(replace(ended(4), ending=Ending.STOPPED), 20_000)
    passing, too_long = with_files(ended(1), 9000), with_files(ended(2), 20_000)
    flood = OutputPiece(5, Stream.STDOUT, 0, bytes(2**21))
    agent.heard(passing, too_long, ended(3), stopped, output=[flood])
    reports, output, _ = through_proxy(agent, 2**20)
    assert (reports[1], reports[3], output[5]) == (passing, ended(3), flood.data)
    assert (reports[2].ending, reports[4].ending) == (Ending.TRANSFER_FAILED, Ending.STOPPED)
    for cause in (reports[2].message, *reports[4].notes):
        assert "list of 20,000 files is too large for the proxy at http://proxy" in cause


def test_a_node_that_cannot_report_says_so_in_its_waits_until_it_can(agent):
    def next_wait_after_a_failed_report():
        agent.protocol.failed(agent.report(after=5), agent.now, Unreachable("It answered 502."))
        agent.now += 0.01
        agent.told(None)
        request = agent.report(after=5)
        agent.protocol.failed(request, agent.now, Unreachable("It answered 502."))
        return agent.wait

    agent.heard(ended(7))
    assert next_wait_after_a_failed_report().status is None  # so far, it may be an outage
    assert (
        "reports do not arrive. It answered 502."
        in next_wait_after_a_failed_report().status.problem
    )
    passing = agent.report(after=5)
    assert passing.status.problem == ""
    agent.answer(passing, None)
    agent.told(None)
    agent.report(after=1)
    assert agent.wait.status is None


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda body: body["clusters"]["2"]["spec"].update(colour="red"), "unknown field `colour`"),
        (lambda body: body["clusters"]["2"]["spec"].update(transfer="beam"), "'beam'"),
        (lambda body: body["clusters"].pop("2"), "got `null`"),
        (lambda body: body["launches"][0].update(gpus="all"), "$.gpus"),
    ],
)
def test_a_launch_that_cannot_be_read_fails_alone_with_the_cause(agent, spoil, cause):
    agent.told(reply(2, [6], launch=[6]))
    whole = reply(3, [Desired(6, stop=True), 7, 8], launch=[7, 8])
    whole.launches[0].cluster, whole.clusters[2] = 2, whole.clusters[1]
    spoil(body := json.decode(json.encode(whole)))
    orders = agent.told(read_reply(json.encode(body)))
    assert [start.launch.container for start in orders.starts] == [8]
    assert orders.changes == [Desired(6, stop=True)]
    (report,) = agent.report().reports
    assert (report.container, report.ending) == (7, Ending.CANNOT_START)
    assert cause in report.message


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(st.binary(max_size=12), st.integers(0, 4), st.integers(0, 9))))
def test_a_backlog_stays_small_and_loses_only_the_middle(steps):
    kept, stream, received = 8, b"", {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backlog, "OUTPUT_KEPT_BYTES", kept)
        waiting = Backlog()
        for data, repeated, room in [*steps, (b"", 0, 99)]:
            start, stream = max(0, len(stream) - repeated), stream + data
            waiting.add(start, stream[start:])
            assert len(waiting) <= 2 * kept
            for offset, piece in list(waiting.pieces(limit=room)):
                assert offset > max(received, default=-1)
                received |= dict(enumerate(piece, offset))
                waiting.drop_before(offset + len(piece))
    assert received.items() <= set(enumerate(stream))
    assert received.keys() >= {*range(len(stream))[:kept], *range(len(stream))[-kept:]}


def test_a_node_whose_wait_is_stuck_in_the_network_is_still_heard():
    protocol, facts = (
        Protocol("instance"),
        NodeFacts(agent_version="1.0.0", boot_id="boot", capacity=Resources(1, 1024)),
    )
    protocol.describe(facts, NodeStatus(), now=0)
    [greeting] = protocol.requests(0, 0)
    protocol.answered(greeting, None, now=0)
    [stuck] = protocol.requests(0, 0)
    assert stuck.wait
    for heartbeats, reports in ((1, 0), (2, 1)):
        now = heartbeats * protocol.heartbeat_seconds
        protocol.describe(facts, NodeStatus(), now)
        assert len(protocol.requests(now, now)) == reports
