import json


def test_a_sweeps_end_is_told_once_though_both_services_are_down_and_the_scheduler_dies(
    start_cluster, smtp, webhook
):
    cluster = start_cluster(
        "--cpus=2",
        env={
            "EMAIL_URL": f"smtp://127.0.0.1:{smtp.port}",
            "CLUSTERMGR_NOTIFY_SERVICES": "webhook",
            "CLUSTERMGR_NOTIFY_HOSTS": webhook.host,
        },
    )
    cluster.run("notify", "add", "alice@lab.test")
    cluster.run("notify", "add", "-", input=f"{webhook.url}\n")
    assert cluster.run("notify", "test").stdout.count(": Sent.") == 2
    smtp.down()
    webhook.status = 503

    script = "exit $((CLUSTERMGR_PROCESS == 7))"
    cluster.run("run", "--array=40", "--name=lr", "--notify=end", "--", "sh", "-c", script)
    failed_once = "SELECT count(*) FROM notifications_message WHERE problem <> ''"
    cluster.wait_for(lambda: cluster.query(failed_once) == [(2,)])
    log = json.loads(cluster.run("notify", "log", "--json").stdout)
    assert [message["state"] for message in log] == ["sent", "sent", "waiting", "waiting"]

    cluster.part("scheduler").kill()
    smtp.up()
    webhook.status = 200
    waiting = "SELECT 1 FROM notifications_message WHERE state <> 'sent'"
    cluster.wait_for(lambda: not cluster.query(waiting))

    subject = "Job cluster 1 ended with 1 failure: lr"
    assert [mail["Subject"] for mail in smtp.received[1:]] == [subject]
    assert [post["title"] for post in webhook.received[1:]] == [subject]
    assert "`clustermgr retry 1.7`" in webhook.received[1]["message"]
    assert "s3cret" not in cluster.log + cluster.run("notify").stdout
