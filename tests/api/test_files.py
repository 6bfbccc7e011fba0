import hashlib
import io

import pytest
from django.core.files.storage import default_storage

from clustermgr.core.messages import ResultFile
from clustermgr.core.specs import ReturnOutputs
from clustermgr.core.states import Ending
from jobs import files
from jobs.models import StoredFile
from tests.api.callers import error_of

CONTENT = b"\x00some bytes\xff"
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def _own_storage(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path


def upload(client, content=CONTENT, digest=DIGEST):
    return client.put(f"files/{digest}/", content, content_type="application/octet-stream")


def missing(client):
    return client.post("files/missing/", {"digests": [DIGEST]}).json()["missing"]


def test_a_file_is_stored_once_and_comes_back(alice, bob, tmp_path):
    assert missing(alice) == [DIGEST]
    for client in (alice, alice, bob):
        assert upload(client).json() == {"digest": DIGEST, "size": len(CONTENT)}
    assert missing(alice) == []
    assert alice.get(f"files/{DIGEST}/").getvalue() == CONTENT
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == [DIGEST]


def test_an_empty_file_is_a_file(alice):
    digest = hashlib.sha256().hexdigest()
    assert upload(alice, b"", digest).json()["size"] == 0
    assert alice.get(f"files/{digest}/").getvalue() == b""


def test_a_file_that_does_not_match_its_digest_is_not_stored(alice, tmp_path):
    assert error_of(upload(alice, CONTENT[:-1]))[0] == 400
    assert not StoredFile.objects.exists()
    assert not list(tmp_path.iterdir())


def test_knowing_a_digest_gives_nothing(alice, bob):
    upload(alice)
    assert missing(bob) == [DIGEST]
    assert error_of(bob.get(f"files/{DIGEST}/"))[0] == 404
    job = {"command": ["cat", "in"], "inputs": [{"name": "in", "digest": DIGEST}]}
    assert error_of(bob.post("job-clusters/", job)) == (400, "bad_input", "inputs")


def test_the_part_that_a_crash_left_is_replaced(alice):
    default_storage.save(files.storage_name(DIGEST), io.BytesIO(CONTENT[:3]))
    upload(alice)
    assert alice.get(f"files/{DIGEST}/").getvalue() == CONTENT


def test_results_are_listed_in_order_without_what_an_eviction_saved(pool, alice, bob):
    pool.add_node()
    cluster = pool.submit(count=2, return_outputs=ReturnOutputs.ON_EXIT_OR_EVICT)
    pool.schedule()
    evicted, finished = cluster.jobs.order_by("index")
    files.store(DIGEST, io.BytesIO(CONTENT))
    pool.finish(evicted, ending=Ending.EVICTED, results=[ResultFile("saved", DIGEST)])
    pool.finish(finished, results=[ResultFile("out", DIGEST), ResultFile("folder")])
    path = f"job-clusters/{cluster.pk}/results/"
    file, folder = alice.read(path)["results"]
    assert (file["index"], file["path"], file["size"]) == (1, "out", len(CONTENT))
    assert alice.read(path, after=file["id"])["results"] == [folder]
    assert alice.get(f"files/{file['digest']}/").getvalue() == CONTENT
    assert bob.get(f"files/{DIGEST}/").status_code == 404
