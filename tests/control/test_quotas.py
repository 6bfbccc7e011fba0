import hashlib
import http.client
import io
import shutil

import pytest

from clustermgr.core.messages import OUTPUT_KEPT_BYTES, ResultFile
from clustermgr.core.states import Stream
from clustermgr.quotas import room
from clustermgr.quotas.use import kept_by
from jobs import files, output
from tests.api.callers import client_of, client_with

KIB, MIB = 2**10, 2**20


@pytest.fixture(autouse=True)
def _small_quotas(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    settings.OUTPUT_QUOTA_MIB = settings.FILES_QUOTA_MIB = 1
    settings.FREE_FLOOR_MIB = 0


@pytest.fixture
def node(pool):
    return pool.add_node()


def running(pool, **fields):
    job = pool.submit_job(**fields)
    pool.schedule()
    return job


def kept(job, stream=Stream.STDOUT):
    return b"".join(output.all_kept(output.latest_container(job), stream))


def put(client, content, route="files/{}/"):
    path = route.format(hashlib.sha256(content).hexdigest())
    return client.put(path, content, content_type="application/octet-stream")


def refusal(response):
    assert response.status_code == 409
    return response.json()["error"]["message"]


def raise_the_floor(settings, times):
    settings.FREE_FLOOR_MIB = int(times * shutil.disk_usage(settings.HOME.path).free / MIB)


def test_output_past_the_quota_is_cut_once_and_the_job_still_succeeds(pool, node):
    job, bobs = running(pool), running(pool, owner=pool.user("bob"))
    for letter in b"abcd":
        node.write(job, bytes([letter]) * 400 * KIB)
    node.write(bobs, b"untouched")
    node.end(job)

    text, marker = kept(job).split(output.CUT)
    assert text == b"a" * 400 * KIB + b"b" * 400 * KIB
    assert b"0.8 MiB of 1 MiB of output" in marker
    assert (job.state, kept(bobs)) == ("FINISHED", b"untouched")


def test_output_goes_on_after_the_quota_is_raised_and_the_gap_is_named(pool, node, settings):
    job = running(pool)
    node.write(job, b"a" * 2 * MIB)
    settings.OUTPUT_QUOTA_MIB = 0
    node.write(job, b"the end")
    assert kept(job).startswith(output.CUT)
    assert kept(job).endswith(b"bytes were not kept]\nthe end")


def test_the_middle_that_is_not_kept_does_not_count(pool, node, settings):
    settings.OUTPUT_QUOTA_MIB = 13
    job = running(pool)
    for _ in range(6):
        node.write(job, b"x" * OUTPUT_KEPT_BYTES)
    assert output.CUT not in kept(job)
    assert kept_by(pool.alice.pk).output_bytes == 2 * OUTPUT_KEPT_BYTES


def test_output_is_cut_at_the_floor_only_if_the_database_is_on_that_disk(pool, node, settings):
    job = running(pool)
    raise_the_floor(settings, 2)
    node.write(job, b"lost")
    settings.HAS_PRIVATE_DATABASE = False
    node.write(job, b"kept", Stream.STDERR)
    assert b"CLUSTERMGR_FREE_FLOOR" in kept(job)
    assert b"lost" not in kept(job)
    assert kept(job, Stream.STDERR) == b"kept"


def test_an_upload_past_the_quota_is_refused_with_the_figure(pool):
    alice, bob = client_of(pool.alice), client_of(pool.user("bob"))
    assert put(alice, b"a" * 300 * KIB).status_code == 200
    assert put(alice, b"a" * 300 * KIB).status_code == 200  # and counts once
    assert put(alice, b"b" * 500 * KIB).status_code == 200
    said = refusal(put(alice, b"c" * 300 * KIB))
    assert "You keep 0.8 MiB of 1 MiB of files" in said
    assert "no room for 0.3 MiB more" in said
    assert put(bob, b"c" * 300 * KIB).status_code == 200


def test_results_count_as_their_owners_and_may_go_to_twice_the_quota(pool, node):
    job, agent, content = running(pool), client_with(node.token), b"r" * 1536 * KIB
    assert put(agent, content, "/agent/files/{}").status_code == 204
    node.end(job, results=[ResultFile("out", hashlib.sha256(content).hexdigest())])
    assert (job.state, kept_by(pool.alice.pk).file_bytes) == ("FINISHED", len(content))
    assert [each.what for _, each in room.nearly_full()] == ["files"]

    running(pool)
    assert "Its owner keeps 1.5 MiB" in refusal(put(agent, b"s" * MIB, "/agent/files/{}"))


def test_below_the_floor_uploads_stop_before_results_do(pool, node, settings):
    running(pool)
    alice, agent = client_of(pool.alice), client_with(node.token)
    raise_the_floor(settings, 1.5)
    assert "The head's disk has" in refusal(put(alice, b"input"))
    assert put(agent, b"result", "/agent/files/{}").status_code == 204
    raise_the_floor(settings, 3)
    assert "The head's disk has" in refusal(put(agent, b"another", "/agent/files/{}"))


def test_a_deleted_file_leaves_the_quota_of_each_who_had_it(pool):
    users = [pool.alice, pool.user("bob")]
    for user in users:
        stored = files.store(hashlib.sha256(b"ours").hexdigest(), io.BytesIO(b"ours"), user)
    assert [kept_by(user.pk).file_bytes for user in users] == [4, 4]
    files.delete(stored)
    assert [kept_by(user.pk).file_bytes for user in users] == [0, 0]


def test_a_real_server_refuses_a_huge_upload_before_any_of_it_is_sent(live):
    connection = http.client.HTTPConnection("127.0.0.1", live.port, timeout=60)
    headers = {"Authorization": f"Bearer {live.token}", "Content-Length": str(500 * 2**30)}
    connection.request("PUT", f"/api/v1/files/{'0' * 64}/", headers=headers)
    response = connection.getresponse()
    assert response.status == 409
    assert b"of 100 GiB of files on the head, so there is no room for 500 GiB" in response.read()
    connection.close()
