"""What a release offered, stored and said stays. Adding to it needs no change to the pins."""

import pytest

from clustermgr.core.version import VERSION
from tests.live import Clusters, Installation
from tests.release import answers, backup, formats, released, surface
from tests.release.pins import PINNED, RELEASES, broken_promises, pinned

each_release = pytest.mark.parametrize("version", PINNED)


@each_release
def test_nothing_that_was_released_has_gone_or_asks_more_of_its_callers(version):
    before = pinned(version, "surface")
    assert {"command clustermgr run --array", "python Client.submit()"} <= before
    assert broken_promises(before, surface.current()) == []


@each_release
def test_specs_messages_and_state_files_keep_their_names_types_and_defaults(version):
    before = pinned(version, "formats")
    assert "format spec.grace_seconds defaults to 10" in before
    assert broken_promises(before, formats.current()) == []


@pytest.mark.parametrize("version", RELEASES)
def test_the_pinned_formats_are_what_the_releases_own_code_says(version, tmp_path):
    program = f"""
import django, sys
django.setup()
sys.path.append({str(released.REPOSITORY)!r})
from tests.release import formats
print(*formats.current(), sep="\\n")
"""
    installation = Installation(tmp_path / "home")
    installation.env["DJANGO_SETTINGS_MODULE"] = "clustermgr.settings"
    said = released.python(installation, program, version=version)
    assert set(said.splitlines()) == pinned(version, "formats")


@each_release
def test_exit_statuses_json_fields_yarn_fields_and_metrics_stay(version, tmp_path):
    before = pinned(version, "answers")
    assert {"cli `wait 7` exits with 5", "metric clustermgr_jobs state = held"} <= before
    with Clusters() as clusters, backup.restored(backup.BACKUPS / version, clusters) as api:
        assert broken_promises(before, answers.current(api, tmp_path, version)) == []


def test_every_release_before_this_version_has_its_commit_named():
    assert [version for version in PINNED if version != VERSION] == list(RELEASES)


def test_a_bound_may_widen_but_not_narrow():
    before = {"format spec.cpus is at least 1", "format spec.cpus is at most 10"}
    wider = {"format spec.cpus is at least 0", "format spec.cpus is at most 11"}
    narrower = {"format spec.cpus is at least 2", "format spec.cpus is at most 9"}

    assert broken_promises(before, wider) == []
    assert broken_promises(before, narrower) == [f"narrower: {line}" for line in sorted(narrower)]


@pytest.mark.parametrize(
    ("holder", "part"),
    [
        ("command clustermgr run", "command clustermgr run --project"),
        ("api POST /api/v1/tokens/", "api POST /api/v1/tokens/ query:project"),
        ("api POST /api/v1/tokens/ body", "api POST /api/v1/tokens/ body.project"),
        ("python Client.submit()", "python Client.submit() project"),
    ],
)
def test_a_part_may_come_but_neither_go_nor_become_required(holder, part):
    optional = {holder, part}
    required = {*optional, f"{part} is required"}

    assert broken_promises({holder}, optional) == []
    assert broken_promises(required, optional) == []
    assert broken_promises(set(), required) == []
    assert broken_promises(optional, {holder}) == [f"gone: {part}"]
    assert broken_promises({holder}, required) == [f"new: {part} is required"]
