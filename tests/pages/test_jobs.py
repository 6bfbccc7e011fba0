import hashlib
import io
import re
from datetime import UTC, datetime, timedelta

from django.db.models import F
from django.utils import timezone

from clustermgr.control import actions
from clustermgr.core.ids import JobRange
from clustermgr.core.messages import ResultFile
from clustermgr.core.states import Ending
from clustermgr.core.units import format_duration
from clustermgr.quotas.models import Kept
from jobs import files, run_times
from jobs.models import JobCluster, OutputChunk, Result, Usage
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
        ("/cluster/usage?user=nobody", 404, 'no user "nobody"'),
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
    assert re.search("secret-output\n</span><span class=.more.[^>]+>caf</span>", first.text)
    work.agent.write(work.running, "é".encode()[-1:])
    second = follow(first)
    assert second.text.endswith(">café</span>")
    pool.finish(work.running)
    assert follow(second).text == "<span>café</span>"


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
        "rate=secret-value": "/cluster?value=rate%3Dsecret-value",
        "ALICE": "/cluster/job-clusters?owner=ALICE",
        "alice": "/cluster/job-clusters?owner=alice",
        "a/b c": "/cluster/job-clusters?name=a%2Fb+c",
    }.items():
        assert alice.get("/cluster/search", {"q": text}).url == url
        assert alice.get(url).status_code == 200


def test_a_number_is_also_searched_for_as_a_name_and_as_a_value(pool, alice, bob):
    first = pool.submit(name="987654", variables=["rate"], items=[["0.25"], ["0.5"]])
    assert alice.get("/cluster/search?q=987654").url == "/cluster/job-clusters?name=987654"
    assert listed(alice.get("/cluster/search?q=0.25", follow=True)) == [f"{first.pk}.0"]
    assert "value" not in bob.get("/cluster/search?q=0.25").url
    pool.submit(name=str(first.pk))
    both = alice.get(f"/cluster/search?q={first.pk}", follow=True)
    assert title(both) == str(first)
    assert f'Or did you mean the job clusters named "{first.pk}"?' in words(both)


def test_lists_filter_by_the_readers_days_and_sort_whatever_the_case(pool, alice):
    owners = [pool.user(name) for name in ("Zoe", "adam", "Bea")]
    zoe, adam, bea = (str(pool.submit_job(owner=owner)) for owner in owners)
    assert listed(alice.get("/cluster?sort=owner")) == [adam, bea, zoe]
    late = datetime(2024, 3, 1, 23, 30, tzinfo=UTC)
    JobCluster.objects.filter(owner=owners[0]).update(submitted_at=late)
    second = "/cluster?submitted_after=2024-03-02&submitted_before=2024-03-03"
    assert listed(alice.get(second)) == []
    alice.cookies["clustermgr_zone"] = "Asia/Kolkata"
    assert listed(alice.get(second)) == [zoe]
    assert "those of Asia/Kolkata" in words(alice.get("/cluster/usage"))


def test_tabs_count_what_the_filter_leaves(pool, alice):
    cluster = pool.submit(count=10)
    actions.hold([JobRange(cluster.pk, 0, 3)], pool.alice)
    page = alice.get(f"/cluster/job-clusters/{cluster.pk}?first={cluster.pk}.3&status=HELD")
    assert "Held 1Idle 6" in words(page)
    assert "SUBMITTED held" in words(page)
    assert listed(page) == [f"{cluster.pk}.3"]


def test_run_time_is_the_latest_attempts_and_an_old_one_keeps_its_limit(pool, alice):
    agent, job = pool.add_node(), pool.submit_job(time_limit_seconds=3600)
    ids, now = [JobRange(job.cluster_id)], timezone.now().timestamp()
    pool.schedule()
    agent.end(job, 1, started_at=now - 75, ended_at=now)
    actions.retry(ids, pool.alice, actions.Edit(time_limit_seconds=7200))
    pool.schedule()
    agent.end(job, 0, started_at=now - 4, ended_at=now)
    first, latest = (
        format_duration(run_times.of_attempt(each)) for each in job.attempts.order_by("number")
    )
    page = alice.get(f"/cluster/app/{job}")
    assert f"Run time {latest} of 2h" in words(page)
    assert f" {latest} " in words(alice.get("/cluster")).partition(str(job))[2]
    old = re.search(r'href="([^"]+)">Attempt 1', page.text)[1]
    assert f"Run time {first} of 1h" in words(alice.get(old))


def test_notes_are_on_the_pages_of_a_job_that_succeeded_for_its_owner(pool, alice, bob, work):
    note = "It left `gzip` running, which was killed."
    pool.finish(work.running, notes=[note])
    for name in ("running", "attempt", "container", "job cluster"):
        assert "It left <code>gzip</code> running" in alice.get(work.pages[name]).text, name
        assert "gzip" not in bob.get(work.pages[name]).text


def test_the_panel_offers_only_bytes_that_were_kept(alice, work):
    for _ in range(3):
        work.agent.write(work.running, b"x" * output_view.SHOWN_BYTES)
    Kept.objects.update(output_bytes=F("output_bytes") - output_view.SHOWN_BYTES)
    OutputChunk.objects.filter(stream="stdout", offset=len("secret-output\n")).delete()
    text = words(alice.get(work.pages["running"]))
    assert "128 KiB not shown here. The download has 64 KiB of it; the rest was not kept." in text


def test_a_long_progress_bar_is_followed_from_its_last_frames(alice, work):
    work.agent.write(work.running, "".join(f"\r{step:5}" for step in range(5000)).encode())
    offset = re.search(r'offset=(\d+)"[^>]+> 4999</span>', alice.get(work.pages["running"]).text)[1]
    work.agent.write(work.running, b"\r 5000\n")
    more = alice.get(f"{work.pages['container']}/output?offset={offset}")
    assert more.text.startswith("<span> 5000\n</span>")


def test_a_job_clusters_csv_follows_the_filter_and_is_private(alice, bob, work):
    page = alice.get(f"{work.pages['job cluster']}?status=FAILED")
    url = re.search(r'href="([^"]+)"[^>]*>Download CSV', page.text)[1]
    _, row = alice.get(url).getvalue().decode().splitlines()
    assert str(work.failed) in row
    assert "secret-value" in row
    assert bob.get(url).status_code == 403
