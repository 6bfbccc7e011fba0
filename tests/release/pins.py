"""Each release's promises, kept in pins/VERSION as lines of text. They are never written again.

`python -m tests.release.pins` writes this version's, and its backup, when it is released.
"""

import re
import tempfile
from pathlib import Path

from clustermgr.core.version import VERSION

PINS = Path(__file__).with_name("pins")
PINNED = sorted(folder.name for folder in PINS.iterdir())
# The commit of each release before this version, whose own code the tests run.
RELEASES = {"1.0.0": "2a17837"}
# A line with this ending is a demand on callers, so it may go but never come.
REQUIRED = " is required"
BOUND = re.compile(r"(.* is at (least|most)) (-?\d+)")


def pinned(version, subject):
    return set((PINS / version / f"{subject}.txt").read_text().splitlines())


def known_to(version, by_release):
    """The values of those releases that are no later than this version."""
    return [each for since, each in by_release.items() if _numbers(since) <= _numbers(version)]


def _numbers(version):
    return [int(number) for number in version.split(".")[:3]]


def broken_promises(before, now):
    """What has gone or narrowed, and what callers of something that was there must now give."""
    promises = {line for line in before if not (line.endswith(REQUIRED) or BOUND.fullmatch(line))}
    demands = {line for line in now - before if line.endswith(REQUIRED)}
    return sorted(
        {f"gone: {line}" for line in promises - now}
        | {f"new: {line}" for line in demands if _holder(line) in before}
        | {f"narrower: {line}" for line in _narrower(before, now)}
    )


def _holder(line):
    """The command, operation, object or function that a required part belongs to."""
    part = line.removesuffix(REQUIRED)
    return max(part.rpartition(" ")[0], part.rpartition(".")[0], key=len)


def _narrower(before, now):
    was = {bound[1]: int(bound[3]) for bound in map(BOUND.fullmatch, before) if bound}
    for bound in filter(None, map(BOUND.fullmatch, now - before)):
        sign = 1 if bound[2] == "least" else -1
        if bound[1] in was and sign * int(bound[3]) > sign * was[bound[1]]:
            yield bound[0]


def refuse_to_overwrite(folder):
    if folder.exists():
        raise SystemExit(
            f"{folder} holds what {folder.name} left, and stays as it is. "
            "Raise the version in clustermgr/core/version.py first."
        )


def main():
    refuse_to_overwrite(PINS / VERSION)
    import tests.conftest as test_home  # which makes a state folder, and loads Django
    from tests.live import Clusters
    from tests.release import answers, backup, formats, surface

    try:
        if not (backup.BACKUPS / VERSION).exists():
            backup.write(backup.BACKUPS / VERSION)
        promises = {"surface": surface.current(), "formats": formats.current()}
        with (
            Clusters() as clusters,
            backup.restored(backup.BACKUPS / VERSION, clusters) as api,
            tempfile.TemporaryDirectory() as folder,
        ):
            promises["answers"] = answers.current(api, Path(folder), VERSION)
    finally:
        test_home.pytest_unconfigure()
    (PINS / VERSION).mkdir(parents=True)
    for subject, lines in promises.items():
        (PINS / VERSION / f"{subject}.txt").write_text("".join(f"{x}\n" for x in sorted(lines)))


if __name__ == "__main__":
    main()
