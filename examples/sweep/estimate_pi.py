"""Estimates pi by throwing darts at a square. One job of a sweep over darts and seeds."""

import argparse
import math
import os
import random


def estimate(darts: int, seed: int) -> float:
    throw = random.Random(seed).random
    hits = sum(math.hypot(throw(), throw()) <= 1 for _ in range(darts))
    return 4 * hits / darts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--darts", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    given = parser.parse_args()
    print(f"job {os.environ.get('CLUSTERMGR_JOB_ID', '-')} throws {given.darts:,} darts")
    pi = estimate(given.darts, given.seed)
    print(f"pi is about {pi:.5f}, off by {abs(pi - math.pi):.5f}")
