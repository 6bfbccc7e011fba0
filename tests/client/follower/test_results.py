"""Whatever names a node reports, files land in the job's folder or where its spec says."""

import os

import pytest

from clustermgr.client.follower.results import Undeliverable, destination, download
from clustermgr.core.specs import JobSpec


@pytest.fixture
def place(tmp_path):
    for name in ("job", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "job/link").symlink_to("../outside")
    (tmp_path / "job/pointer").symlink_to("../outside/precious")
    spec = JobSpec(
        command=["true"],
        folder=str(tmp_path / "job"),
        stdout="../job.out",
        log="job.log",
        output_remaps={"a": "link/a", "plots": str(tmp_path / "plots")},
    )
    return lambda path: os.path.relpath(destination(path, lambda rank: spec), tmp_path)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a/b", "job/a/b"),
        ("pointer", "job/pointer"),
        ("../job.out", "job.out"),
        ("link/a", "outside/a"),
        ("{root}/plots/1.png", "plots/1.png"),
    ],
)
def test_where_files_go(place, tmp_path, path, expected):
    assert place(path.format(root=tmp_path)) == expected


@pytest.mark.parametrize(
    "path",
    [
        *("../x", "a/../../x", "{root}/outside/x", "link/x", "link/new/x", "a\0b", "./job.log"),
        *("../job.out/x", "../job.out.1", "link/a/../x", "{root}/plots/../x", "{root}/plots2"),
    ],
)
def test_where_they_do_not(place, tmp_path, path):
    with pytest.raises(Undeliverable):
        place(path.format(root=tmp_path))


def test_only_a_file_is_ever_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for target in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(Undeliverable, match="other than a file"):
            download(None, {"digest": "0" * 64}, str(target))
