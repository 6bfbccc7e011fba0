"""The rules, with pretend jobs and scripts, and a runner that may die between any two steps."""

import random
from collections import Counter

import msgspec
import pytest

from clustermgr.core.dags import NodeProgress, Step
from clustermgr.dialects.dag.flow import Flow
from clustermgr.dialects.dag.graph import Graph, Node, Script


def begun(graph):
    return Flow(graph, [NodeProgress(number=number) for number in range(len(graph.nodes))])


def random_graph(draw):
    def script():
        return Script(["s"]) if draw.random() < 0.3 else None

    nodes = [
        Node(
            *(f"n{number}", "/", "a.sub"),
            pre=script(),
            post=script(),
            noop=draw.random() < 0.2,
            retries=draw.randrange(3),
            category=draw.choice(["", "one", "two"]),
        )
        for number in range(12)
    ]
    cuts = (draw.randrange(2, 9) for _ in range(5))
    links = [(draw.sample(range(cut), 2), draw.sample(range(cut, 11), 2)) for cut in cuts]
    return Graph(nodes, links, final=11, max_jobs={"one": 1, "two": 2})


@pytest.mark.parametrize("seed", range(60))
def test_nodes_follow_their_parents_within_their_limits_and_all_that_can_run_do(seed):
    draw = random.Random(seed)
    graph = random_graph(draw)
    flow, submits = begun(graph), Counter()
    while True:
        flow.start()
        if flow.has_ended:
            break
        states = (Step.PRE, Step.SUBMITTING, Step.RUNNING, Step.POST)
        busy = sorted(number for state in states for number in flow.at[state])
        queued = flow.at[Step.SUBMITTING] | flow.at[Step.RUNNING]
        by_category = Counter(graph.nodes[number].category for number in queued)
        assert all(by_category[name] <= most for name, most in graph.max_jobs.items())
        assert all(set(graph.parents_of(number)) <= flow.at[Step.DONE] for number in busy)
        assert graph.final not in busy or busy == [graph.final]
        number, value = draw.choice(busy), int(draw.random() < 0.3)
        match flow.progress[number].state:
            case Step.PRE:
                flow.pre_ended(number, value)
            case Step.SUBMITTING:
                submits[number, flow.progress[number].retries_used] += 1
                flow.submitted(number)
            case Step.RUNNING:
                flow.jobs_ended(number, value)
            case Step.POST:
                flow.post_ended(number, value)
        if draw.random() < 0.3:
            flow = Flow(
                graph, msgspec.convert(msgspec.to_builtins(flow.progress), list[NodeProgress])
            )

    assert set(submits.values()) <= {1}
    for node, progress in zip(graph.nodes, flow.progress, strict=True):
        could_run = set(graph.parents_of(progress.number)) <= flow.at[Step.DONE]
        assert (progress.state in (Step.DONE, Step.FAILED)) == could_run
        assert progress.state is not Step.FAILED or progress.retries_used == node.retries


def test_the_highest_priority_takes_a_categorys_next_turn():
    nodes = [Node(str(rank), "/", "a", priority=rank, category="c") for rank in (1, 9, 5)]
    flow, order = begun(Graph(nodes, max_jobs={"c": 1})), []
    for _ in nodes:
        flow.start()
        order += flow.at[Step.SUBMITTING]
        flow.jobs_ended(order[-1], 0)
    assert order == [1, 2, 0]


@pytest.mark.parametrize(
    ("rule", "exit_code"),
    [({"unless_exit": 7}, 1), ({"abort_on": 7}, 7), ({"abort_on": 7, "abort_code": 0}, 0)],
)
def test_some_values_are_not_retried(rule, exit_code):
    flow = begun(Graph([Node("A", "/", "a", retries=5, **rule)]))
    flow.start()
    flow.jobs_ended(0, 7)
    flow.start()
    assert (flow.has_ended, flow.result().exit_code) == (True, exit_code)
