"""Addresses are only read here. Nothing is sent but to the tests' own receivers."""

import pytest

from clustermgr.core.errors import BadInput, ClusterError, Refused, Unreachable
from clustermgr.notifications import services

TEAMS = "/workflows/ab12/triggers/manual/paths/invoke?api-version=2016-06-01&sp=x&sv=1.0&sig=s3cret"


@pytest.fixture
def all_allowed(settings):
    settings.SENDS_MAIL, settings.NOTIFY_SERVICES = True, list(services.SERVICES)
    settings.NOTIFY_HOSTS = ["hooks.lab.test", "ntfy.lab.test:8443"]


@pytest.mark.parametrize(
    ("url", "label"),
    [
        ("s3cret@lab.test", "s…@lab.test"),
        ("https://hooks.slack.com/services/T1/B1/s3cret", "slack ("),
        ("slack://T1/B1/s3cret", "slack ("),
        (f"https://prod-1.westus.logic.azure.com:443{TEAMS}", "teams ("),
        ("https://discord.com/api/webhooks/12/s3cret", "discord ("),
        ("tgram://123456789:s3cret/42", "telegram ("),
        ("https://ntfy.sh/s3cret", "ntfy ("),
        ("ntfys://al:s3cret@ntfy.lab.test:8443/jobs", "ntfy at ntfy.lab.test:8443 ("),
        ("https://hooks.lab.test/in?key=s3cret", "webhook at hooks.lab.test ("),
    ],
)
def test_each_service_is_taken_and_labelled_without_its_secret(all_allowed, url, label):
    shown = services.check(url).label
    assert (shown.startswith(label), "s3cret" in shown) == (True, False)


@pytest.mark.parametrize(
    ("url", "kind", "words"),
    [
        ("https://other.test/s3cret", Refused, "host other.test"),
        ("http://hooks.lab.test:5432/s3cret", Refused, "host hooks.lab.test:5432"),
        ("https://hooks.lab.test@other.test/s3cret", Refused, "host other.test"),
        ("https://hooks.slack.com.other.test/s3cret", Refused, "host hooks.slack.com.other"),
        ("ntfy://other.test/s3cret", Refused, "host other.test"),
        ("ntfy://ntfy.lab.test/s3cret", Refused, "host ntfy.lab.test"),
        ("workflow://other.test/ab12/s3cret", Refused, "host other.test"),
        ("slack://T1/B1/s3cret?template=/etc/hostname", BadInput, "template"),
        ("ntfy://s3cret?attach=http://other.test/", BadInput, "attach"),
        ("jsons://hooks.lab.test/s3cret?redirect=yes", BadInput, "redirect"),
        ("jsons://hooks.lab.test/s3cret?+Host=other.test", BadInput, "host"),
        ("syslog://s3cret", BadInput, "Give a mail address"),
        ("mailtos://al:s3cret@other.test", BadInput, "Give a mail address"),
        ("discord://", BadInput, "not a whole address"),
        ("https://hooks.slack.com/s3cret", BadInput, "not a whole address"),
        ("s3cret", BadInput, "neither"),
        ("s3cret@lab.test\nBcc: b@lab.test", BadInput, "one word"),
        ("s3cret@lab.test,b@lab.test", BadInput, "neither"),
    ],
)
def test_other_hosts_plugins_and_options_are_refused(all_allowed, url, kind, words):
    with pytest.raises(kind, match=words) as error:
        services.check(url)
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("url", ["al@lab.test", "ntfy://jobs", "https://hooks.lab.test/in"])
def test_nothing_is_allowed_until_an_administrator_says_so(url):
    with pytest.raises(Refused, match="An administrator"):
        services.check(url)


def test_a_redirect_is_not_followed_and_a_host_that_is_struck_off_gets_nothing(webhook, settings):
    webhook.status = 307
    with pytest.raises(Unreachable, match="status 307"):
        services.send(webhook.url, "subject", "body")
    settings.NOTIFY_HOSTS = []
    with pytest.raises(ClusterError, match="does not send to the host"):
        services.send(webhook.url, "subject", "body")
    assert webhook.paths == ["/hook/s3cret?key=1"]


def test_a_name_stays_text_in_a_header_and_in_a_chat(smtp, webhook):
    name = "my_run é\r\nBcc: b@lab.test <!channel> _[x](https://y.test)_ =?utf-8?q?z?="
    services.send("al@lab.test", name, "body")
    services.send(f"ntfy://{webhook.host}/jobs", name, "body")

    [mail], [post] = smtp.received, webhook.received
    assert (mail["Bcc"], mail["Subject"].strip()[:34]) == (
        None,
        "my_run é Bcc: b@lab.test <!channel",
    )
    assert mail["Subject"].endswith("= ?utf-8?q?z?=")
    assert post["title"].startswith("my_run é Bcc: b")
    assert not {"@", "<", "[", "\n"} & set(post["title"])
    assert (post["title"].count("_"), "://" in post["title"]) == (1, False)
