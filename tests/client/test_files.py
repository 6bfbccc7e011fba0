import os
from contextlib import contextmanager

import pytest

from clustermgr.client.files import Uploads
from clustermgr.core.errors import BadInput


def test_what_is_sent_from_inside_the_folder_keeps_its_place(tmp_path):
    (tmp_path / "job/data").mkdir(parents=True)
    for name in ("job/data/a", "job/b", "c"):
        (tmp_path / name).write_text(name)

    def names(*paths):
        return sorted(entry.name for entry in Uploads().inputs_for(paths, tmp_path / "job"))

    assert names("data/a", "../c", tmp_path / "job/b") == ["b", "c", "data/a"]
    assert names(".", "data/") == ["b", "data/a"]


def test_a_link_to_a_folder_is_refused_as_it_could_loop(tmp_path):
    (tmp_path / "loop").symlink_to(".")
    with pytest.raises(BadInput, match="link to a folder"):
        Uploads().inputs_for(["."], tmp_path)


def test_content_is_uploaded_once(live, tmp_path):
    content, shown = os.urandom(3 * 2**20), []
    for name in "ab":
        (tmp_path / name).write_bytes(content)

    @contextmanager
    def progress_bar(label, total, in_bytes):
        yield lambda done: shown.append((done // 2**20, total // 2**20))

    for _ in range(2):
        uploads = Uploads()
        uploads.inputs_for(["."], tmp_path)
        uploads.send(live.client().connection, progress_bar)
    assert shown == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize("later", ["short", "a different content"])
def test_a_file_that_changes_while_it_is_sent_is_named(live, tmp_path, later):
    (tmp_path / "a").write_text(os.urandom(8).hex())
    uploads = Uploads()
    uploads.inputs_for(["a"], tmp_path)
    (tmp_path / "a").write_text(later)
    with pytest.raises(BadInput, match="/a changed while"):
        uploads.send(live.client().connection)
