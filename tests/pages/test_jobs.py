import hashlib
import io
import re
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from clustermgr.control import actions
from clustermgr.core.ids import JobRange
from clustermgr.core.messages import ResultFile
from clustermgr.core.states import Ending
from jobs import files
from jobs.models import JobCluster, Result, Usage
from jobs.views import clusters as cluster_view
from jobs.views import output as output_view
from tests.pages.reading import listed, title, words


def test_yarns_routes_have_yarns_titles(alice, work):
    titles = {
        "/cluster": "Applications",
        "/cluster/apps": "Applications",
        "/cluster/apps/RUNNING": "Applications",
        "/cluster/cluster": "About the Cluster",
        f"/cluster/app/{work.application_id}": f"Application {work.application_id}",
        work.pages["attempt"]: f"Application Attempt {work.attempt_id}",
        work.pages["container"]: f"Container {work.container_id}",
        "/cluster/nodes": "Nodes of the cluster",
        "/cluster/nodes/lost": "Nodes of the cluster",
        "/cluster/nodelabels": "Node Labels",
        "/cluster/scheduler": "Capacity Scheduler",
        "/cluster/queue/default": "Queue default",
        "/cluster/queue": "Queue unknown",
        "/cluster/submit": "Application Submission Not Allowed",
        work.pages["job cluster"]: f"Cluster {work.cluster.pk} : 3 jobs",
    }
    for url, expected in titles.items():
        assert title(alice.get(url)) == title(alice.get(f"{url}/")) == expected


def test_a_state_in_the_route_narrows_the_list(alice, work):
    assert listed(alice.get("/cluster/apps/failed")) == [str(work.failed)]
    assert listed(alice.get("/cluster/apps/NEW_SAVING")) == []


def test_a_wrong_address_gets_a_page_that_says_what_is_wrong(alice, work):
    for url, status, message in [
        ("/cluster/apps/DONE", 404, '"DONE" is not a job state'),
        ("/cluster/app/x", 400, '"x" is not a job id'),
        ("/cluster/app/999999.0", 404, "There is no job 999999.0"),
        ("/cluster/container/application_1_1", 400, "starts with container_"),
        (f"/cluster/job-clusters/{10**30}", 404, "There is no job cluster"),
        ("/cluster/queue/nope", 404, 'There is no queue "nope"'),
        ("/cluster?states=DONE", 400, '"DONE" is not one of NEW'),
        ("/cluster?sort=colour", 400, 'There is no column "colour"'),
        ("/cluster?after=x", 400, "does not name a page"),
        ("/cluster?sort=started&after=1&at=x", 400, "does not name a page"),
        ("/cluster?span=1y", 400, 'wrong "span"'),
        ("/cluster/usage?first=0001-01-01", 400, "from the year 2000"),
        ("/cluster/usage?first=2026-02-02&last=2026-02-01", 400, "after the first"),
        ("/nowhere", 404, "There is no page at /nowhere"),
    ]:
        response = alice.get(url)
        assert response.status_code == status, url
        assert message in words(response)


def test_a_jobs_page_starts_with_why_it_waits_or_how_it_failed(alice, work):
    waiting = words(alice.get(work.pages["waiting"]))
    assert "Needs 1 CPU" in waiting.partition("Overview")[0]
    failed = words(alice.get(work.pages["failed"]))
    assert failed.index("Exited with code 3") < failed.index("secret-error")
    assert re.search("Timeline Submitted by alice .* Started on n1 .* Failed", failed)


def test_a_job_cluster_groups_its_failures_by_cause(pool, alice):
    pool.add_node(cpus=8)
    cluster = pool.submit(count=5, memory_mib=1024)
    pool.schedule()
    jobs = list(cluster.jobs.order_by("index"))
    for job in jobs[:3]:
        pool.finish(job, 2, peak_memory_mib=100)
    pool.finish(jobs[3], None, ending=Ending.OUT_OF_MEMORY, peak_memory_mib=1024)
    response = alice.get(f"/cluster/job-clusters/{cluster.pk}")
    text = words(response)
    assert "3 jobs failed: Exited with code 2." in text
    assert f"clustermgr retry {cluster.pk}.3 --memory 2G" in text
    assert "Asked for 1 GiB" in text
    cells = [css for css, _, _ in response.context["picture"].cells]
    assert cells == ["is-failed"] * 4 + ["is-running"]


def test_one_held_job_shows_in_the_picture_of_a_large_job_cluster(pool, alice, monkeypatch):
    monkeypatch.setattr(cluster_view, "MAX_CELLS", 10)
    cluster = pool.submit(count=95)
    actions.hold([JobRange(cluster.pk, 37, 37)], pool.alice)
    url = f"/cluster/job-clusters/{cluster.pk}"
    cells = alice.get(url).context["picture"].cells
    assert [css for css, _, _ in cells] == ["is-idle"] * 3 + ["is-held few"] + ["is-idle"] * 6
    assert listed(alice.get(url + cells[-1][1])) == [f"{cluster.pk}.{n}" for n in range(90, 95)]


def test_followed_output_never_splits_a_character_and_ends_with_the_job(pool, alice, work):
    def follow(response):
        return alice.get(
            re.search(r'class="more" hx-get="([^"]+)"', response.text)[1].replace("amp;", "")
        )

    work.agent.write(work.running, "\x1b[31mcaf\x1b[0mé".encode()[:-1])
    first = alice.get(work.pages["running"])
    assert "secret-output\ncaf</span>" in first.text
    work.agent.write(work.running, "é".encode()[-1:])
    second = follow(first)
    assert second.text.startswith("<span>é</span>")
    pool.finish(work.running)
    assert follow(second).text == ""


def test_a_page_shows_the_end_of_long_output_and_the_download_all(alice, work):
    data = b"x" * output_view.SHOWN_BYTES + b"the end"
    work.agent.write(work.running, data)
    text = words(alice.get(work.pages["running"]))
    assert "secret-output" not in text
    assert "21 B not shown" in text
    download = alice.get(f"{work.pages['container']}/download")
    assert download.getvalue() == b"secret-output\n" + data
    assert download["Content-Disposition"] == f'attachment; filename="{work.running}.stdout.txt"'


def test_only_the_owner_downloads_a_result_file(pool, alice, bob, work):
    digest = hashlib.sha256(b"<html>").hexdigest()
    files.store(digest, io.BytesIO(b"<html>"))
    pool.finish(work.running, results=[ResultFile("out/report.html", digest)])
    url = f"/cluster/result/{Result.objects.get().pk}"
    assert url in alice.get(work.pages["running"]).text
    download = alice.get(url)
    assert download["Content-Disposition"] == 'attachment; filename="report.html"'
    assert download.getvalue() == b"<html>"
    assert bob.get(url).status_code == 403


def test_times_are_in_the_readers_zone(alice, work):
    JobCluster.objects.update(submitted_at=datetime(2024, 3, 1, 23, 30, tzinfo=UTC))
    for zone, expected in [
        ("Asia/Kolkata", "Sat 2 Mar 2024, 05:00:00 IST"),
        ("../x", "23:30:00 UTC"),
    ]:
        alice.cookies["clustermgr_zone"] = zone
        assert expected in alice.get("/cluster/job-clusters").text


def test_usage_adds_up_by_user_and_queue_and_its_csv_holds_no_formula(pool, alice):
    queue = pool.submit().queue
    hour = timezone.now().replace(minute=0, second=0, microsecond=0)
    for user, days, hours in [("alice", 1, 6), ("alice", 2, 3), ("@bob", 1, 1), ("@bob", 40, 50)]:
        Usage.objects.create(
            hour=hour - timedelta(days=days),
            user=pool.user(user),
            queue=queue,
            cpu_seconds=hours * 3600,
            memory_mib_seconds=0,
            gpu_seconds=0,
        )
    week = alice.get("/cluster/usage")
    assert re.search("alice 90% 9 .* @bob 10% 1 .* default 100% 10 ", words(week))
    assert "@bob: 1 \nalice: 6" in week.text
    year = f"?first={(hour - timedelta(days=364)).date()}"
    assert "CPUs 60 hours" in words(alice.get(f"/cluster/usage{year}"))
    rows = alice.get("/cluster/usage.csv?user=@bob").text.splitlines()
    assert len(rows) == 2
    assert rows[1].startswith("'@bob,root.default,")


def test_search_jumps_to_whatever_is_named(alice, work):
    cluster = work.cluster.pk
    for text, url in {
        f" {cluster} ": work.pages["job cluster"],
        f"{cluster}.1": work.pages["running"],
        f"{cluster}.0-1": f"/cluster?ids={cluster}.0-1",
        work.application_id: f"/cluster/app/{work.application_id}",
        work.attempt_id: work.pages["attempt"],
        work.container_id: work.pages["container"],
        "n1:0": work.pages["node"],
        "default": "/cluster/queue/root.default",
        "alice": "/cluster/job-clusters?owner=alice",
        "a/b c": "/cluster/job-clusters?name=a%2Fb+c",
    }.items():
        assert alice.get("/cluster/search", {"q": text}).url == url
        assert alice.get(url).status_code == 200
