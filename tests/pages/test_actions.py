from scheduler.models import Queue
from tests.pages.reading import title, words


def act(client, name, ids, **answers):
    return client.post(f"/cluster/jobs/{name}?ids={ids}", answers, follow=True)


def test_nothing_happens_before_the_confirmation(alice, work):
    asked = alice.get(f"/cluster/jobs/remove?ids={work.cluster.pk}")
    assert title(asked) == f"Remove job cluster {work.cluster.pk}?"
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
    for typed, complaint in [("4 gigs", "is not a size"), ("9T", "16 GiB"), ("0M", "out of range")]:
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


def test_only_the_owner_and_administrators_act(bob, admin, work):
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
