from django.test import Client

from clustermgr.accounts import tokens
from clustermgr.accounts.models import Token
from clustermgr.control import actions
from tests.pages.reading import title, words
from tests.pool import only


def test_every_page_asks_for_a_login(client, work):
    for url in work.pages.values():
        response = client.get(url)
        assert (response.status_code, response.url.partition("?")[0]) == (302, "/login/")


def test_public_read_opens_the_pages_and_no_secret(client, work, settings):
    settings.PUBLIC_READ = True
    for url in work.pages.values():
        response = client.get(url)
        assert response.status_code == 200
        assert "secret-" not in response.text, url
    for url in (f"{work.pages['container']}/download", "/account/", "/cluster/jobs/hold?ids=1"):
        assert client.get(url).status_code == 302


def test_another_user_sees_no_command_environment_value_reason_or_output(pool, bob, work):
    actions.hold(only(work.waiting), pool.alice, "secret-reason")
    for url in work.pages.values():
        response = bob.get(url)
        assert response.status_code == 200
        assert "secret-" not in response.text, url
        assert "/cluster/jobs/" not in response.text, url
    for end in ("output", "download"):
        assert bob.get(f"{work.pages['container']}/{end}").status_code == 403


def test_the_owner_and_administrators_see_them(alice, admin, work):
    for client in (alice, admin):
        text = words(client.get(work.pages["running"]))
        for secret in ("command", "environment", "value", "output"):
            assert f"secret-{secret}" in text


def test_a_users_token_reads_pages_and_changes_nothing(pool, work):
    client = Client(headers={"Authorization": f"Bearer {tokens.issue(user=pool.alice).secret}"})
    assert "secret-output" in client.get(work.pages["running"]).text
    assert client.post(f"/cluster/jobs/remove?ids={work.waiting}").url.startswith("/login/")
    work.waiting.refresh_from_db()
    assert work.waiting.state == "ACCEPTED"


def test_other_tokens_open_no_page(pool, client, work):
    link = tokens.issue(Token.Kind.LINK, pool.admin).secret
    for secret in (work.agent.token, link, "nonsense"):
        response = client.get("/cluster", headers={"Authorization": f"Bearer {secret}"})
        assert (response.status_code, title(response)) == (401, "Not logged in")


def test_a_refresh_after_the_login_has_ended_reloads_the_whole_page(client, pool):
    assert client.get("/cluster", headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_an_action_from_another_site_is_refused_on_a_proper_page(pool, work):
    client = Client(enforce_csrf_checks=True)
    client.force_login(pool.alice)
    response = client.post(f"/cluster/jobs/remove?ids={work.waiting}")
    assert (response.status_code, title(response)) == (403, "Form expired")


def test_peoples_text_stays_text(pool, admin, work):
    text = '<img src=x>"`<b>`'
    job = pool.submit_job(text, name=text, tags=[text], env={"A": text}, hold=True)
    actions.hold(only(work.waiting), pool.alice, text)
    work.agent.write(work.running, text.encode())
    urls = [*work.pages.values(), f"/cluster/app/{job}", f"/cluster/job-clusters/{job.cluster_id}"]
    for url in [*urls, f"/cluster?name={text}&other={text}", f"/cluster/node/{text}"]:
        page = admin.get(url).text
        assert "<img src=x" not in page, url
        assert "<code><b>" not in page, url
