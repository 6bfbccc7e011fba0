"""Figures from Hadoop's own tests and from the paper on dominant resource fairness."""

import json
import math
from collections import Counter
from pathlib import Path

import pytest

from clustermgr.core.resources import Resources
from scheduler.policies.amounts import Amount
from scheduler.policies.config import Kind, Ordering, PreemptionSettings
from scheduler.policies.plans import Code
from scheduler.policies.shares import fair_shares, queue_shares
from scheduler.policies.user_limits import user_limits
from scheduler.policies.vectors import MEMORY
from tests.scheduler.policies.model import Model, configured, queue

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


def cases(section):
    found = [
        pytest.param(case["input"], case["expected"], id=case["id"]) for case in CASES[section]
    ]
    return pytest.mark.parametrize(("given", "expected"), found)


def leaves(queues, above=""):
    for each in queues:
        if "children" in each:
            yield from leaves(each["children"], f"{above}{each['name']}.")
        else:
            yield above + each["name"], each


@cases("fair_share")
def test_a_total_is_divided_between_siblings(given, expected):
    queues = [
        queue(
            member["name"],
            weight=member["weight"],
            minimum=Resources(0, member.get("min", 0)),
            most=Amount.absolute(memory_mib=member.get("max")),
        )
        for member in given["members"]
    ]

    shares = fair_shares(configured(*queues, kind=Kind.FAIR), {"": Resources(0, given["total"])})

    found = {name: shares[f"root.{name}"][MEMORY] for name in expected["shares"]}
    if sum(expected["shares"].values()) <= given["total"]:
        assert found == pytest.approx(expected["shares"], abs=1e-4)
    else:  # YARN hands out minimums that it does not have
        assert sum(found.values()) == pytest.approx(given["total"])
        assert all(found[name] <= most for name, most in expected["shares"].items())


@cases("fair_share_tree")
def test_fair_shares_are_divided_down_the_tree(given, expected):
    def tree(each):
        return queue(
            each["name"], None, *map(tree, each.get("children", ())), weight=each["weight"]
        )

    active = [f"root.{path}" for path, leaf in leaves(given["queues"]) if leaf["active"]]

    shares = fair_shares(
        configured(*map(tree, given["queues"]), kind=Kind.FAIR),
        {"": Resources(given["total"], given["total"])},
        active=None if given["kind"] == "steady" else active,
    )

    for path, percent in expected["percent_of_total"].items():
        # YARN rounds a share up, as preemption does here.
        found = math.ceil(shares[f"root.{path}"][MEMORY] - 1e-6) / given["total"] * 100
        assert found == pytest.approx(percent, abs=expected["tolerance_points"])


@cases("drf_allocation")
@pytest.mark.parametrize("between", ["queues", "users"])
def test_dominant_resource_fairness_fills_a_cluster(given, expected, between):
    weights = {user["name"]: user.get("weight", 1) for user in given["users"]}
    queues = [queue(name, weight=weight) for name, weight in weights.items()]
    shared = queue("default", ordering=Ordering.DRF, user_weights=weights)
    model = Model(*queues, shared, kind=Kind.FAIR, root={"ordering": Ordering.DRF})
    model.add_node(given["cluster"]["cpu"], given["cluster"]["memory_gb"] * 1024)
    groups = {
        user["name"]: model.submit(
            user.get("max_tasks", 1000),
            user["name"] if between == "queues" else "default",
            user["name"],
            cpus=user["task"]["cpu"],
            memory_mib=user["task"]["memory_gb"] * 1024,
        )
        for user in given["users"]
    }

    model.schedule()

    assert {name: group.running for name, group in groups.items()} == expected["tasks"]


@cases("drf_order")
@pytest.mark.parametrize("names", [{"a": "x", "b": "y"}, {"a": "y", "b": "x"}], ids=["xy", "yx"])
def test_dominant_resource_fairness_orders_siblings(given, expected, names):
    def resources(amounts):
        return Resources(amounts.get("vcores", 0), amounts.get("memory_mb", 0))

    queues = [
        queue(names[each["name"]], weight=each["weight"], minimum=resources(each.get("min", {})))
        for each in given["members"]
    ]
    model = Model(*queues, kind=Kind.FAIR, root={"ordering": Ordering.DRF})
    node = model.add_node(given["cluster"]["vcores"], given["cluster"]["memory_mb"])
    waiting = {}
    for member in given["members"]:
        name, used = names[member["name"]], resources(member["used"])
        model.start(model.submit(1, name, cpus=used.cpus, memory_mib=used.memory_mib), (node,))
        # Some of these cases book every CPU, so the jobs that show the order ask for none.
        waiting[model.submit(1, name, cpus=0, memory_mib=1).id] = member["name"]

    assert waiting[model.schedule().placements[0].group] == expected["first"]


@cases("user_limit")
def test_user_limits(given, expected):
    factor, users = given["user_limit_factor"], given["users"]
    leaf = queue(
        "default",
        capacity={"": Amount.absolute(memory_mib=given["guaranteed_mb"])},
        minimum_user_limit_percent=given["minimum_user_limit_percent"],
        user_limit_factor=None if factor == -1 else factor,
        user_weights={user["name"]: user["weight"] for user in users if "weight" in user},
    )
    step = Resources(1, given["min_allocation_mb"], 1)
    configuration = configured(leaf, dominant_resource=False, minimum_allocation=step)
    used = {user["name"]: Resources(0, user["used_mb"]) for user in users}

    limits = user_limits(
        leaf,
        queue_shares(configuration, {"": Resources(100, given["maximum_mb"])})["root.default"],
        configuration.settings,
        used,
        [user["name"] for user in users if user["active"]],
    )

    assert {name: limit.memory_mib for name, limit in limits.items()} == expected["limit_mb"]
    within = {name: used[name].memory_mib <= limits[name].memory_mib for name in used}
    assert within == expected["within_limit"]

    model = Model(leaf, dominant_resource=False, minimum_allocation=step)
    node = model.add_node(100, given["maximum_mb"])
    waiting = {}
    for user in users:
        if user["used_mb"]:
            model.start(model.submit(user=user["name"], memory_mib=user["used_mb"]), (node,))
        if user["active"]:
            waiting[user["name"]] = model.submit(user=user["name"], memory_mib=1024)
    model.schedule(most=0)
    for name, group in waiting.items():
        assert (model.why(group).code != Code.USER_LIMIT) == expected["within_limit"][name]


@cases("preemption")
def test_one_round_of_preemption(given, expected):
    def tree(each, protected=False):
        protected = protected or each.get("disable_preemption", False)
        return queue(
            each["name"],
            None,
            *(tree(child, protected) for child in each.get("children", ())),
            capacity={"": Amount.absolute(each["guaranteed"], each["guaranteed"])},
            preemptable=not protected,
        )

    settings = PreemptionSettings(
        enabled=True,
        total_per_round=given["total_preemption_per_round"],
        natural_termination_factor=given["natural_termination_factor"],
        max_ignored_over_capacity=given["max_ignored_over_capacity"],
    )
    model = Model(*map(tree, given["queues"]), preemption=settings)
    used = sum(leaf["used"] for _, leaf in leaves(given["queues"]))  # in one case, above the total
    nodes = iter(model.add_nodes(max(used, given["total"]), 1, 1))
    paths = {}
    for path, leaf in leaves(given["queues"]):
        group = model.submit(leaf["used"] + leaf["pending"], path, memory_mib=1)
        paths[group.id] = path
        for _ in range(leaf["used"]):
            model.start(group, (next(nodes),))

    taken = Counter(paths[notice.group] for notice in model.schedule().notices)

    assert {path: taken[path] for path in paths.values()} == expected["take"]
