"""However the queues are set, what they are promised is never more than there is."""

import random

import pytest

from clustermgr.core.resources import Resources
from scheduler.policies.amounts import Amount
from scheduler.policies.config import Kind
from scheduler.policies.shares import fair_shares, fractions, queue_shares
from scheduler.policies.vectors import GPUS, RESOURCES, scale_of, vector, whole
from tests.scheduler.policies.model import GIB, configured, queue


def random_amount(rng):
    absolute = Amount.absolute(*(rng.choice([None, 1, 6, 50]) for _ in RESOURCES))
    return rng.choice([absolute, Amount.percent(rng.randint(0, 70)), Amount.weight(2)])


def random_queues(rng, depth=3):
    return [
        queue(
            name,
            None,
            *(random_queues(rng, depth - 1) if depth > 1 and rng.random() < 0.4 else ()),
            capacity={"": random_amount(rng)},
            most=rng.choice([None, None, random_amount(rng)]),
            weight=rng.choice([0, 0.5, 1, 1, 3]),
            minimum=Resources(*(rng.choice([0, 0, 0, 1, 9]) for _ in RESOURCES)),
        )
        for name in "abcd"[: rng.randint(1, 4)]
    ]


def check_within_parents(configuration, total, amounts, parts):
    assert (list(amounts["root"]), parts["root"]) == (list(vector(total)), pytest.approx(1))
    for parent in configuration.root.walk():
        below = [child.path for child in parent.children]
        assert sum(parts[path] for path in below) <= parts[parent.path] + 1e-9
        for r in RESOURCES:
            assert sum(amounts[path][r] for path in below) <= amounts[parent.path][r] + 1e-9
        rounded = sum((whole(amounts[path]) for path in below), Resources())
        assert rounded.fits_in(whole(amounts[parent.path]))


@pytest.mark.parametrize("kind", [Kind.CAPACITY, Kind.FAIR])
def test_shares_never_exceed_the_whole(kind):
    for seed in range(100):
        rng = random.Random(seed)
        configuration = configured(*random_queues(rng), kind=kind, dominant_resource=seed % 4 > 0)
        total = Resources(rng.randint(1, 12), rng.choice([7, 64, GIB]), rng.choice([0, 1, 3, 8]))

        shares = queue_shares(configuration, {"": total})
        amounts = {path: share.exact_guarantee for path, share in shares.items()}
        parts = {path: share.fraction for path, share in shares.items()}
        check_within_parents(configuration, total, amounts, parts)
        assert all(share.guarantee.fits_in(share.maximum) for share in shares.values())
        assert all(share.maximum.fits_in(total) for share in shares.values())

        for active in (None, [path for path in shares if rng.random() < 0.5]):
            amounts = fair_shares(configuration, {"": total}, active=active)
            parts = fractions(configuration.root, amounts, scale_of(total))
            check_within_parents(configuration, total, amounts, parts)


def test_minimums_that_the_cluster_cannot_give_are_scaled_down():
    queues = [queue(name, minimum=Resources(gpus=gpus)) for name, gpus in (("a", 6), ("b", 2))]

    shares = queue_shares(configured(*queues, kind=Kind.FAIR), {"": Resources(8, GIB, 6)})

    assert [shares[path].exact_guarantee[GPUS] for path in ("root.a", "root.b")] == [4.5, 1.5]


def test_a_maximum_of_gpus_alone_is_not_everything():
    configuration = configured(queue("a", 100, most=Amount.absolute(gpus=2)))

    shares = queue_shares(configuration, {"": Resources(8, GIB, 8)})

    assert shares["root.a"].maximum_fraction == 0.25
