import html
import re
from datetime import timedelta

from django.utils import timezone

from clustermgr.core.states import Ending
from scheduler.models import Queue
from tests.pages.reading import listed, title, words


def act(client, name, ids, **answers):
    return client.post(f"/cluster/jobs/{name}?ids={ids}", answers, follow=True)


def test_nothing_happens_before_the_confirmation(alice, work):
    asked = alice.get(f"/cluster/jobs/remove?ids={work.cluster.pk}")
    assert title(asked) == f"Remove job cluster {work.cluster.pk}?"
    assert "applies to 2 jobs, and stops 1 running job. It leaves 1 other job" in words(asked)
    work.cluster.refresh_from_db()
    assert work.cluster.killed_count == 0
    done = words(act(alice, "remove", work.cluster.pk, reason="wrong input"))
    assert "Removed 1 job. Stopping 1 running job. It did not apply to 1 job." in done
    assert "Removed by alice: wrong input" in done


def test_a_page_offers_only_the_actions_that_apply(alice, work):
    assert alice.get(work.pages["failed"]).context["actions"] == ["retry"]
    act(alice, "hold", work.waiting)
    offered = alice.get(work.pages["waiting"]).context["actions"]
    assert offered == ["release", "move", "edit", "remove"]
    assert "Released 1 job." in words(act(alice, "release", work.waiting))


def test_a_retry_takes_new_terms_and_says_what_is_wrong_with_them(alice, work):
    for typed, complaint in [
        ("4 gigs", "is not a size"),
        ("9T", "16 GiB"),
        ("0M", "0M is out of range. Give from 1 MiB"),
    ]:
        assert complaint in words(act(alice, "retry", work.failed, memory_mib=typed))
    act(alice, "retry", work.failed, memory_mib="2G", time_limit_seconds="1h")
    work.failed.refresh_from_db()
    needs = work.failed.group.needs
    assert (work.failed.state, needs.memory_mib, needs.time_limit_seconds) == (
        "ACCEPTED",
        2048,
        3600,
    )


def test_jobs_move_to_another_leaf_queue(alice, work):
    Queue.objects.create(path="root.fast", parent=Queue.objects.get(path="root"))
    form = alice.get(f"/cluster/jobs/move?ids={work.waiting}").context["form"]
    assert [path for path, _ in form.fields["queue"].choices] == ["root.default", "root.fast"]
    act(alice, "move", work.waiting, queue="root.fast")
    work.waiting.refresh_from_db()
    assert work.waiting.group.queue.path == "root.fast"
    assert '"root.fast" selected' in alice.get(f"/cluster/jobs/move?ids={work.waiting}").text
    assert '"" selected>Choose one' in alice.get(f"/cluster/jobs/move?ids={work.cluster.pk}").text
    assert "in default, fast" in words(alice.get(work.pages["job cluster"]))


def test_only_the_owner_and_administrators_act(bob, admin, work):
    assert bob.get(f"/cluster/jobs/remove?ids={work.waiting}").status_code == 403
    assert act(bob, "hold", work.waiting).status_code == 403
    assert "Held 1 job." in words(act(admin, "hold", work.waiting))


def test_an_action_leads_back_only_within_the_site(alice, work):
    url = f"/cluster/jobs/release?ids={work.waiting}&back="
    assert alice.post(f"{url}/cluster/nodes").url == "/cluster/nodes"
    for elsewhere in ("//example.org", "/\\example.org", "javascript:x", "logout"):
        assert alice.post(url + elsewhere).url == "/cluster"


def test_administrators_drain_and_resume_a_node(alice, admin, work):
    assert alice.post("/cluster/node/n1/drain").status_code == 403
    assert "not a duration" in words(admin.post("/cluster/node/n1/drain", {"deadline": "soon"}))
    assert work.agent.node.state == "RUNNING"
    answers = {"reason": "new fan", "deadline": "2h"}
    text = words(admin.post("/cluster/node/n1/drain", answers, follow=True))
    assert "DECOMMISSIONING" in text
    assert "new fan" in text
    assert work.agent.node.drain_deadline
    admin.post("/cluster/node/n1/resume")
    assert work.agent.node.state == "RUNNING"


def test_a_drains_deadline_is_shortened(admin, work):
    admin.post("/cluster/node/n1/drain", {"reason": "new fan", "deadline": "2h"})
    assert "Change the drain" in words(admin.get("/cluster/node/n1"))
    asked = admin.get("/cluster/node/n1/drain")
    assert asked.context["form"].initial["reason"] == "new fan"
    assert "1 job would start again on another node" in words(asked)
    admin.post("/cluster/node/n1/drain", {"reason": "new fan", "deadline": "5m"})
    assert work.agent.node.drain_deadline < timezone.now() + timedelta(minutes=5)


def test_resuming_a_lost_node_promises_no_work(admin, work):
    admin.post("/cluster/node/n1/drain")
    work.agent.go_silent()
    for page in (admin.get, admin.post):
        text = words(page("/cluster/node/n1/resume", follow=True))
        assert "It is lost, so it takes no work until its agent is heard again." in text


def test_release_is_not_offered_for_an_impossible_dependency(pool, alice):
    parent = pool.submit()
    child = pool.submit(after=[parent.pk])
    act(alice, "remove", parent.pk)
    pool.schedule()
    for url in (f"/cluster/app/{child.pk}.0", f"/cluster/job-clusters/{child.pk}"):
        page = alice.get(url)
        assert f"Starts after {parent.pk} has succeeded" in words(page)
        assert "SUBMITTED held" in words(page)
        assert page.context["actions"] == ["move", "edit", "remove"]


def test_a_failure_groups_buttons_mean_exactly_that_group_at_any_size(pool, alice):
    pool.add_node(cpus=110, memory_mib=2**20)
    cluster = pool.submit(count=110, memory_mib=200)
    pool.schedule()
    jobs = list(cluster.jobs.order_by("index"))
    starved = jobs[:104:2]
    for job in starved:
        pool.finish(job, None, ending=Ending.OUT_OF_MEMORY)
    pool.finish(jobs[1], None, signal=9)
    pool.finish(jobs[3], None, signal=11)
    url = f"/cluster/job-clusters/{cluster.pk}"
    page = alice.get(url).text
    lists, retries = (
        [html.unescape(link) for link in re.findall(f'href="([^"]+)">{verb} them', page)]
        for verb in ("List", "Retry")
    )
    assert sorted(listed(alice.get(url + link)) for link in lists[1:]) == [
        [str(jobs[1])],
        [str(jobs[3])],
    ]
    asked = alice.get(retries[0])
    assert "Retry 52 jobs" in words(asked)
    alice.post(retries[0], {"memory_mib": asked.context["form"]["memory_mib"].value()})
    assert (
        list(cluster.jobs.filter(state="ACCEPTED", group__memory_mib=400).order_by("index"))
        == starved
    )
    assert cluster.jobs.filter(state="FAILED").count() == 2


def test_a_running_job_is_requeued_from_its_page(pool, alice, work):
    assert "requeue" in alice.get(work.pages["running"]).context["actions"]
    assert "Stopping 1 running job." in words(act(alice, "requeue", work.running))
    work.agent.obey_stops()
    work.running.refresh_from_db()
    assert (work.running.state, work.running.retries_used) == ("ACCEPTED", 0)
