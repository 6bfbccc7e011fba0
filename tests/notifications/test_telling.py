from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now

from clustermgr.control import actions, alerts
from clustermgr.control.submit import submit
from clustermgr.core.specs import Submission
from clustermgr.core.states import Ending
from clustermgr.notifications import addresses, outbox, sending
from clustermgr.notifications.models import Episode, Message
from tests.pool import only, whole


@pytest.fixture
def pool(pool, smtp):
    addresses.add(pool.alice, "alice@lab.test")
    pool.add_node("n1", cpus=4)
    return pool


def told():
    """Each subject so far, without its job cluster's id."""
    return [each.subject.split(" ", 3)[3] for each in Message.objects.order_by("pk")]


def send_now():
    Message.objects.update(due_at=Now())
    alerts.send()


def test_a_sweep_gives_one_message_for_each_occasion_with_causes_and_nothing_private(pool, smtp):
    sweep = pool.submit(
        "train",
        "--key=hush",
        env={"KEY": "hush"},
        count=4,
        name="lr",
        notify=["start", "fail", "end"],
    )
    assert told() == []
    pool.schedule()
    first, second, third, last = sweep.jobs.order_by("index")
    pool.finish(first, 3)
    pool.finish(second, 3)
    pool.finish(third, None, ending=Ending.TRANSFER_FAILED, message="hush is missing")
    assert told() == ["has started: lr", "has a failure: lr"]
    pool.finish(last)
    assert (told()[2:], smtp.received) == (["ended with 3 failures: lr"], [])

    send_now()
    send_now()
    assert len(smtp.received) == 3
    [end] = [mail for mail in smtp.received if "ended" in mail["Subject"]]
    text = end.get_content()
    assert "4 jobs: 1 completed, 3 failed." in text
    assert f"/cluster/job-clusters/{sweep.pk}" in text
    assert "2 jobs failed (exit-3)" in text
    assert f"`clustermgr retry {sweep.pk}.0-1`" in text
    assert not any("hush" in mail.as_string() for mail in smtp.received)


def test_a_lone_failure_is_told_once_and_again_after_a_retry(pool):
    job = pool.submit_job(notify=["fail", "end"])
    for _ in range(2):
        pool.schedule()
        pool.finish(job, 1)
        actions.retry(only(job), pool.alice)
    assert told() == ["ended with 1 failure: true"] * 2


def test_holds_are_told_unless_they_are_the_owners_own(pool):
    running = pool.submit_job(notify=["fail"])
    pool.schedule()
    actions.hold(only(running), pool.alice)
    pool.finish(running, None, ending=Ending.STOPPED)
    pool.submit(hold=True, notify=["fail"])
    actions.hold(whole(pool.submit(notify=["fail"])), pool.alice, reason="later")
    assert told() == []

    sweep = pool.submit(count=3, notify=["fail"])
    for job in sweep.jobs.all():
        actions.hold(only(job), pool.admin)
    assert told() == ["has held jobs: true"]


def test_the_accounts_default_holds_unless_the_submission_says(pool):
    addresses.set_default(pool.alice, ["end"])
    for name, notify in (("usual", None), ("quiet", []), ("only-failures", ["fail"])):
        job = pool.submit_job(name=name, notify=notify)
        pool.schedule()
        pool.finish(job)
    assert told() == ["succeeded: usual"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"notify": ["end"]}, "clustermgr notify add"),
        ({"notify": ["end"], "notify_user": "bo"}, "notify_user is not used"),
        ({"notify": ["end"], "notify_user": "ntfy://x"}, "must be a mail address"),
        ({"notify_user": "bo@lab.test"}, "no effect"),
    ],
)
def test_asking_with_nowhere_to_send_says_so_at_submit(pool, fields, words):
    notices = submit(Submission(command=["true"], **fields), pool.user("bo")).notices
    assert words in " ".join(notices)


@pytest.mark.parametrize(
    ("to", "state"), [("boss@lab.test", "sent"), ("nobody@lab.test", "failed")]
)
def test_notify_user_is_mailed_in_place_of_the_owners_addresses(pool, smtp, to, state):
    actions.remove(whole(pool.submit(notify=["end"], notify_user=to)), pool.alice)
    send_now()
    assert Message.objects.get().state == state
    assert [mail["To"] for mail in smtp.received] == [to] * (state == "sent")


def test_a_message_is_rolled_back_with_its_cause(pool):
    cluster = pool.submit(notify=["end"])
    with transaction.atomic():
        actions.remove(whole(cluster), pool.alice)
        assert len(told()) == 1
        transaction.set_rollback(True)
    assert told() == []


def test_a_dead_service_is_tried_ever_later_and_holds_up_no_other(pool, smtp, webhook):
    addresses.add(pool.alice, webhook.url)
    smtp.down()
    outbox.tell(pool.alice.pk, "subject", "body")
    alerts.send()
    alerts.send()
    mail = Message.objects.get(state="waiting")
    assert (len(webhook.received), mail.tries, "did not answer" in mail.problem) == (1, 1, True)
    send_now()
    mail.refresh_from_db()
    assert mail.due_at - mail.tried_at == 2 * sending.FIRST_PAUSE

    Message.objects.update(tries=sending.MOST_TRIES - 1)
    send_now()
    assert Message.objects.get(pk=mail.pk).state == "failed"


def test_a_flood_is_joined_and_then_waits_for_the_hour_to_pass(pool, smtp, monkeypatch):
    monkeypatch.setattr(sending, "SENDS_PER_HOUR", 2)
    for flood in (25, 1, 1, 1):
        for number in range(flood):
            outbox.tell(pool.alice.pk, f"news {number}", "body")
        alerts.send()
    assert [mail["Subject"] for mail in smtp.received] == ["25 messages from clustermgr", "news 0"]
    assert "And 5 more" in smtp.received[0].get_content()
    assert Message.objects.filter(state="waiting", problem__contains="an hour").count() == 2

    Message.objects.update(tried_at=F("tried_at") - timedelta(hours=1))
    send_now()
    assert not Message.objects.exclude(state="sent").exists()


def test_administrators_hear_of_each_trouble_once_an_episode(pool, settings):
    addresses.add(pool.admin, "admin@lab.test")
    settings.FREE_FLOOR_MIB = 1
    gone = pool.add_node("gone")
    gone.go_silent()
    alerts.look_for_troubles()
    settings.FREE_FLOOR_MIB = 2**40
    for _ in range(2):
        alerts.look_for_troubles()
    heard = Message.objects.order_by("pk").values_list("user__username", "subject")
    lost, filling = ("admin", "The node gone is lost"), ("admin", "The head's disk is filling up")
    assert list(heard) == [lost, filling]

    for over_for in (timedelta(minutes=1), outbox.OVER_AFTER):
        settings.FREE_FLOOR_MIB = 1
        Episode.objects.update(seen_at=F("seen_at") - over_for)
        alerts.look_for_troubles()
        settings.FREE_FLOOR_MIB = 2**40
        alerts.look_for_troubles()
    assert list(heard.all()) == [lost, filling, filling]


def test_the_page_manages_addresses_and_shows_failures_but_no_secret(pool, webhook, client):
    client.force_login(pool.alice)

    def post(**fields):
        return client.post("/account/notifications/", fields, follow=True).text

    assert "does not send to the host" in post(do="add", url="https://other.test/x")
    post(do="add", url=webhook.url)
    post(do="default", end="on", fail="on")
    assert addresses.default_of(pool.alice) == ["fail", "end"]
    address = pool.alice.addresses.latest("pk")
    webhook.status = 404
    post(do="test", address=address.pk)
    alerts.send()
    shown = client.get("/account/notifications/").text
    assert "Failed. The service answered with status 404." in shown

    client.force_login(pool.admin)
    admin = "/admin/notifications/message/"
    shown += client.get(admin).text + client.get(f"{admin}{Message.objects.get().pk}/change/").text
    assert (shown.count("status 404"), "s3cret" in shown) == (3, False)
    assert "You have no address" in post(do="remove", address=address.pk)
    client.force_login(pool.alice)
    assert "Removed webhook at" in post(do="remove", address=address.pk)
