"""Fixtures for real Chromium against `live`, which a module may replace with its own cluster."""

import os
import re
import shutil
from uuid import uuid4

import pytest
from playwright.sync_api import expect, sync_playwright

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
    assert not problems, list(map(str, problems))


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


def overflows(page):
    """What is wider than its place: the page, or a table that would have to be scrolled."""
    return page.evaluate(
        """[document.documentElement, ...document.querySelectorAll(".scroll")]
            .filter((box) => box.scrollWidth > box.clientWidth)
            .map((box) => `${location.pathname}: ${box.innerText.slice(0, 40)}`)"""
    )
