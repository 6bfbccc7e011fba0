import hashlib
import io
from datetime import timedelta

import pytest
from django.db.models import F

from clustermgr.control.submit import submit
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.messages import ResultFile
from clustermgr.core.specs import After, Input, Source, Submission, Transfer
from jobs import files
from jobs.models import JobCluster
from tests.jobs.advice import follow

HERE = {"folder": "/work", "transfer": Transfer.NEVER}
SCRATCH = {"folder": "/work", "transfer": Transfer.ALWAYS}


@pytest.fixture(autouse=True)
def _node(pool, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    pool.add_node()


def stored(text, uploader=None):
    content = text.encode()
    return files.store(hashlib.sha256(content).hexdigest(), io.BytesIO(content), uploader).digest


def followed(pool, **fields):
    submission = Submission(command=["true"], **SCRATCH | fields)
    return submit(submission, pool.alice, followed=True).cluster


def leave(pool, cluster, *left):
    """Run its jobs, each of which leaves the files of one dict."""
    pool.schedule()
    pool.schedule()
    for job, contents in zip(cluster.jobs.order_by("index"), left, strict=True):
        pool.finish(
            job, results=[ResultFile(path, stored(text)) for path, text in contents.items()]
        )
    pool.schedule()
    cluster.refresh_from_db()


def confirm(pool, alice, cluster, **word):
    word = {"last_event": cluster.last_event} | word
    assert alice.post(f"job-clusters/{cluster.pk}/delivered/", word).status_code == 204
    pool.schedule()


def pass_time(seconds):
    ago = timedelta(seconds=seconds)
    times = ("submitted_at", "ended_at", "delivered_at")
    JobCluster.objects.update(**{name: F(name) - ago for name in times})


def has_started(cluster):
    return cluster.jobs.get().state != "SUBMITTED"


def why_of(alice, cluster):
    return alice.read(f"applications/{cluster.pk}.0/why/")["text"]


def inputs_of(cluster, index=0):
    cluster = JobCluster.objects.get(pk=cluster.pk)
    return {each.name: each.digest for each in cluster.jobs.get(index=index).spec.inputs}


class TestReadingTheFolder:
    def test_it_waits_for_the_followers_word(self, pool, alice):
        parent = followed(pool)
        child = pool.submit(after=[parent.pk], **HERE)
        leave(pool, parent, {"res.txt": "NEW"})
        assert f"`clustermgr fetch {parent.pk}`" in why_of(alice, child)

        confirm(pool, alice, parent, last_event=parent.last_event - 1)
        confirm(pool, alice, parent, problem="res.txt was not saved: No space left.")
        assert not has_started(child)
        assert "No space left." in why_of(alice, child)
        confirm(pool, alice, parent)
        assert has_started(child)

    def test_so_does_one_submitted_after_its_parents_end(self, pool, alice):
        parent = followed(pool)
        leave(pool, parent, {"res.txt": "NEW"})
        assert not has_started(pool.submit(after_any=[parent.pk], **HERE))
        confirm(pool, alice, parent)
        assert has_started(pool.submit(after=[parent.pk], **HERE))

    def test_it_waits_for_a_grandparents_results_too(self, pool, alice):
        first = followed(pool)
        second = followed(pool, after=[first.pk])
        third = pool.submit(after=[second.pk], **HERE)
        leave(pool, first, {"large": "NEW"})
        leave(pool, second, {})
        assert not has_started(third)
        confirm(pool, alice, first)
        assert has_started(third)

    def test_a_follower_that_is_gone_can_be_given_up_on(self, pool, alice):
        parent = followed(pool)
        child = pool.submit(after=[parent.pk], **HERE)
        leave(pool, parent, {"res.txt": "NEW"})
        assert alice.post("applications/release/", {"ids": [str(child.pk)]}).json()["changed"] == 0

        pass_time(61)
        assert follow(alice, why_of(alice, child), "release")["changed"] == 1
        assert has_started(child)

    def test_a_follower_that_gives_no_word_gets_a_stated_time(self, pool, alice):
        parent = pool.submit(**SCRATCH)
        child, _, notices = submit(
            Submission(command=["cat"], after=[parent.pk], **HERE), pool.alice
        )
        leave(pool, parent, {"res.txt": "NEW"})
        assert "may then read old files" in notices[0]
        assert "they get 15 s" in why_of(alice, child)

        pass_time(16)
        pool.schedule()
        assert has_started(child)


class TestSendingFiles:
    def sender(self, pool, parent, *names, there=(), **fields):
        inputs = [Input(name=name, digest=stored("OLD", pool.alice)) for name in there]
        sources = [Source(name=name, path=f"/work/{name}") for name in names]
        return followed(pool, after=[parent.pk], inputs=inputs, sources=sources, **fields)

    def test_results_replace_and_join_the_inputs_with_no_follower(self, pool):
        parent = followed(pool)
        there = ("res.txt", "data/kept", "run.sh")
        child = self.sender(pool, parent, "res.txt", "data", "run.sh", "made", there=there)
        leave(pool, parent, {"res.txt": "A", "data/{index}": "B", "made": "C", "database": "D"})

        assert has_started(child)
        assert inputs_of(child) == {
            **dict.fromkeys(there, stored("OLD")),
            "res.txt": stored("A"),
            "data/{index}": stored("B"),
            "made": stored("C"),
        }
        assert child.files.filter(pk=stored("C")).exists()  # or its node could not fetch it

    def test_each_job_gets_its_own_and_one_that_lacks_it_is_held(self, pool):
        parent = followed(pool, count=2)
        child = self.sender(pool, parent, "out{index}", count=3)
        leave(pool, parent, {"out0": "0"}, {"out1": "1"})

        assert [inputs_of(child, index) for index in (0, 1)] == [
            {"out0": stored("0")},
            {"out1": stored("1")},
        ]
        (held,) = child.jobs.filter(state="SUBMITTED")
        assert (held.index, held.status) == (2, "HELD")
        assert held.diagnostics.startswith("/work/out2 was not there")

    def test_a_result_that_was_home_before_does_not_undo_the_users_edit(self, pool, alice):
        parent = followed(pool)
        leave(pool, parent, {"res.txt": "NEW"})
        confirm(pool, alice, parent)
        pass_time(5)
        edited = self.sender(pool, parent, "res.txt", there=["res.txt"])
        read_early = self.sender(pool, parent, "res.txt", there=["res.txt"], sources_age_seconds=9)
        pool.schedule()
        assert inputs_of(edited) == {"res.txt": stored("OLD")}
        assert inputs_of(read_early) == {"res.txt": stored("NEW")}

    def test_another_users_results_are_not_handed_over(self, pool):
        parent = pool.submit(owner=pool.user("bob"), **SCRATCH)
        child = self.sender(pool, parent, "secret")
        leave(pool, parent, {"secret": "bob's"})
        pass_time(16)
        pool.schedule()
        assert (inputs_of(child), has_started(child)) == ({}, False)

    def test_after_a_parent_in_the_shared_folder_the_follower_sends_them(self, pool, alice):
        parent = pool.submit(**HERE)
        child = self.sender(pool, parent, "res.txt", there=["res.txt"])
        leave(pool, parent, {})
        row, route = alice.read(f"job-clusters/{child.pk}/"), f"job-clusters/{child.pk}/inputs/"
        assert (row["awaits_inputs"], row["last_event"]) == (True, 2)
        assert f"`clustermgr fetch {child.pk}`" in why_of(alice, child)
        assert alice.read(route) == {"paths": ["/work/res.txt"]}

        sent = {"files": [{"path": "/work/res.txt", "digest": stored("NEW")}]}
        assert alice.post(route, sent).status_code == 400  # knowing a digest is not enough
        stored("NEW", pool.alice)
        assert [alice.post(route, sent).status_code for _ in range(2)] == [204, 204]
        assert (inputs_of(child), has_started(child)) == ({"res.txt": stored("NEW")}, True)

    @pytest.mark.parametrize(("name", "path"), [("../x", "/x"), ("/x", "/x"), ("x", "x")])
    def test_a_source_stays_in_its_place(self, pool, name, path):
        with pytest.raises(BadInput):
            pool.submit(after=[pool.submit().pk], sources=[Source(name=name, path=path)])


class TestJobByJob:
    def finish(self, pool, cluster, index, text):
        pool.schedule()
        pool.finish(
            cluster.jobs.get(index=index), results=[ResultFile(f"out{index}", stored(text))]
        )
        pool.schedule()
        cluster.refresh_from_db()

    def started(self, cluster):
        return [job.index for job in cluster.jobs.exclude(state="SUBMITTED").order_by("index")]

    @pytest.mark.parametrize("terms", [{"until": "each"}, {"first": 1}])
    def test_a_job_waits_only_for_its_own_parents_results(self, pool, alice, terms):
        parent = followed(pool, count=2)
        child = pool.submit(count=2, waits_for=[After(cluster=parent.pk, **terms)], **HERE)
        self.finish(pool, parent, 1, "one")
        assert self.started(child) == []
        assert "clustermgr fetch" in alice.read(f"applications/{child.pk}.1/why/")["text"]

        word = {"last_event": parent.last_event}
        self.finish(pool, parent, 0, "zero")
        confirm(pool, alice, parent, **word)
        assert self.started(child) == ([0, 1] if "first" in terms else [1])

    def test_each_is_sent_its_own_parents_result(self, pool, alice):
        parent = followed(pool, count=2)
        sending = {"sources": [Source(name="in", path="/work/out{index}")], "count": 2}
        child = followed(pool, waits_for=[After(cluster=parent.pk, until="each")], **sending)
        self.finish(pool, parent, 1, "one")
        assert (self.started(child), inputs_of(child, 1)) == ([1], {"in": stored("one")})

        pool.finish(parent.jobs.get(index=0))
        pool.schedule()
        follow(alice, why_of(alice, child), "release")
        pool.schedule()
        assert (self.started(child), inputs_of(child, 0)) == ([0, 1], {})

        in_the_folder = After(cluster=pool.submit(count=2, **HERE).pk, until="each")
        with pytest.raises(Refused, match="for both, or for neither"):
            followed(pool, waits_for=[in_the_folder], **sending)
