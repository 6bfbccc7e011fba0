import hashlib
import io

import msgspec
import pytest
from django.core.files.storage import default_storage

from clustermgr.core.bundles import SMALL_BYTES, Bundle, SmallFile
from clustermgr.core.messages import ResultFile
from clustermgr.core.specs import Input, ReturnOutputs
from clustermgr.core.states import Ending
from clustermgr.quotas.use import kept_by
from jobs import files
from jobs.models import StoredFile
from tests.api.callers import client_with, error_of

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


def bundle(*contents):
    files = [SmallFile(hashlib.sha256(each).hexdigest(), each) for each in contents]
    return msgspec.to_builtins(Bundle(files))


def small(client, *digests, route="files/small/"):
    answer = client.get(f"{route}?digests={','.join(digests)}")
    return {file.content for file in msgspec.json.decode(answer.content, type=Bundle).files}


def test_small_files_travel_together_and_are_files_like_any_other(pool, alice, bob):
    large, alone = bytes(SMALL_BYTES + 1), b"sent by an older client"
    digests = [hashlib.sha256(each).hexdigest() for each in (CONTENT, b"", large, alone)]
    for _ in range(2):
        assert alice.post("files/small/", bundle(CONTENT, b"", CONTENT)).status_code == 204
    assert kept_by(pool.alice.pk).file_bytes == len(CONTENT)
    upload(alice, large, digests[2])
    upload(alice, alone, digests[3])
    assert small(alice, *digests, "0" * 64) == {CONTENT, b"", alone}
    assert (missing(alice), alice.get(f"files/{DIGEST}/").getvalue()) == ([], CONTENT)
    assert (missing(bob), small(bob, *digests)) == ([DIGEST], set())

    files.delete(StoredFile.objects.get(pk=DIGEST))
    assert (small(alice, DIGEST), missing(alice)) == (set(), [DIGEST])


def test_a_bundle_with_a_flaw_is_refused_whole(alice, settings):
    damaged = bundle(b"one", b"two")
    damaged["files"][1]["digest"] = DIGEST
    for flawed in (damaged, bundle(b"one", bytes(SMALL_BYTES + 1))):
        assert alice.post("files/small/", flawed).status_code == 400
    settings.FILES_QUOTA_MIB = 1
    too_much = bundle(*(bytes([byte]) * SMALL_BYTES for byte in range(17)))
    assert "CLUSTERMGR_FILES_QUOTA" in alice.post("files/small/", too_much).text
    assert not StoredFile.objects.exists()
    for digests in ("", "abc", ",".join([DIGEST] * 101)):
        assert alice.get(f"files/small/?digests={digests}").status_code == 400


def test_a_node_gets_only_the_small_files_of_its_own_jobs(pool, alice):
    busy = pool.add_node()
    alice.post("files/small/", bundle(CONTENT, b"another"))
    pool.submit(inputs=[Input("in", DIGEST)])
    pool.schedule()
    every = StoredFile.objects.values_list("pk", flat=True)
    for node, given in ((busy, {CONTENT}), (pool.add_node("idle"), set())):
        assert small(client_with(node.token), *every, route="/agent/files/small") == given
