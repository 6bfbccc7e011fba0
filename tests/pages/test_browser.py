"""Real Chromium against a real cluster."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.waiting import wait_until

PASSWORD = "a long enough phrase"
PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def login(browser, live):
    """The cookies of an administrator who has accepted an invitation."""
    said = live.run("users", "add", f"reader-{uuid4().hex[:6]}", "--admin")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(re.search(r"http\S+/login/\S+/", said.stdout + said.stderr)[0])
        for field in page.locator("[type=password]").all():
            field.fill(PASSWORD)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Applications")
        return context.storage_state()


@pytest.fixture
def open_page(browser, live, login):
    """Fails the test on a script error, a broken security policy or a request to another site."""
    contexts, problems = [], []

    def note_request(request):
        if not request.url.startswith(live.url):
            problems.append(request.url)

    def opened(path, **options):
        contexts.append(browser.new_context(base_url=live.url, storage_state=login, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "Content Security" in said.text and problems.append(said))
        page.on("request", note_request)
        page.goto(path)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture
def submit(browser, live):
    context = browser.new_context(
        base_url=live.url, extra_http_headers={"Authorization": f"Bearer {live.token}"}
    )
    made = []

    def submitted(*command, **fields):
        reply = context.request.post("/api/v1/job-clusters/", data={"command": command, **fields})
        made.append(str(reply.json()["id"]))
        return made[-1]

    yield submitted
    context.request.post("/api/v1/applications/remove/", data={"ids": made})
    context.close()


def test_a_refresh_keeps_scroll_focus_ticks_typing_and_selected_text(open_page, submit):
    name = uuid4().hex
    first = submit("true", count=40, hold=True, name=name)
    page = open_page(f"/cluster?name={name}")
    page.get_by_label(f"Tick {first}.3", exact=True).check()
    page.get_by_label("Owner").press_sequentially("half typ")
    page.evaluate("scrollTo(0, 400)")
    second = submit("true", hold=True, name=name)

    expect(page.get_by_role("link", name=f"{second}.0")).to_be_attached()
    expect(page.get_by_label(f"Tick {first}.3", exact=True)).to_be_checked()
    assert page.locator("tbody :checked").count() == 1
    expect(page.get_by_label("Owner")).to_be_focused()
    expect(page.get_by_label("Owner")).to_have_value("half typ")
    assert page.evaluate("scrollY") >= 400

    page.get_by_role("link", name=f"{first}.5", exact=True).select_text()
    page.evaluate("refresh()")
    assert page.evaluate("getSelection().toString()") == f"{first}.5"


def test_output_arrives_while_the_job_runs_and_is_followed(open_page, submit, live):
    gate = live.home.parent / uuid4().hex
    script = f"echo '<b>one</b>'; until [ -e {gate} ]; do sleep 0.1; done; seq 200"
    page = open_page(f"/cluster/app/{submit('sh', '-c', script)}.0")
    output = page.locator(".output")
    expect(output).to_have_text("<b>one</b>")
    gate.touch()
    expect(page.locator("#why")).to_have_text("It has completed.")
    expect(output.locator(".more")).to_have_count(0)
    expected = "".join(f"{line}\n" for line in ["<b>one</b>", *range(1, 201)])
    assert output.text_content() == expected
    wait_until(lambda: output.evaluate("e => e.scrollHeight - e.scrollTop - e.clientHeight < 2"))
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == expected


def test_without_javascript_ticked_jobs_are_removed_after_a_confirmation(open_page, submit):
    cluster = submit("true", count=3, hold=True)
    page = open_page(f"/cluster/job-clusters/{cluster}", java_script_enabled=False)
    for index in (0, 2):
        page.get_by_label(f"Tick {cluster}.{index}").check()
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Remove these jobs?")
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("Removed 2 jobs.")).to_be_visible()
    expect(page.locator("tbody .badge")).to_have_text(["REMOVED", "HELD", "REMOVED"])


def test_the_keyboard_searches_and_the_theme_and_zone_are_the_readers(open_page, submit):
    cluster = submit("true", hold=True)
    page = open_page("/cluster/nodes", timezone_id="Asia/Tokyo", color_scheme="dark")
    page.keyboard.press("/")
    page.keyboard.type(f"{cluster}.0\n")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Application {cluster}.0")
    expect(page.locator("time").first).to_have_attribute("title", re.compile("JST$"))
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.get_by_label("Switch between light and dark").press("Enter")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_a_page_says_when_it_is_out_of_date_and_recovers(open_page):
    page = open_page("/cluster/nodes")
    for offline in (True, False):
        page.context.set_offline(offline)
        page.evaluate("refresh()")
        expect(page.get_by_text("This page is out of date")).to_be_visible(visible=offline)


def test_no_page_is_wider_than_a_phone(open_page, submit):
    cluster = submit("echo", "x" * 300, name="y" * 200)
    page = open_page(f"/cluster/app/{cluster}.0", viewport={"width": 360, "height": 740})
    attempt = page.get_by_role("link", name="Attempt 1").get_attribute("href")
    node = page.locator("#attempts [href*='/node/']").get_attribute("href")
    paths = [link.get_attribute("href") for link in page.locator(".side [href^='/cluster']").all()]
    paths += [page.url, attempt, node, f"/cluster/job-clusters/{cluster}", "/cluster/queue/default"]
    for path in [*paths, "/account/", "/admin/"]:
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_the_submit_pages_lines_work_as_pasted(open_page, live):
    page = open_page("/cluster/submit")
    path = f"{Path(sys.executable).parent}:{live.env['PATH']}"
    env = {**live.env, "CLUSTERMGR_TOKEN": live.token, "PATH": path}
    for name, program, expected in [
        ("one-job", "sh", "hello"),
        ("python", sys.executable, "0"),
        ("curl", "sh", '"size":1'),
    ]:
        command = [program, "-c", page.locator(f"#{name}").text_content()]
        said = subprocess.check_output(command, env=env, cwd=live.home.parent, text=True)
        assert expected in said
