"""Real Chromium against a real cluster."""

import re
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

from playwright.sync_api import expect

from tests.pages.browser import overflows
from tests.waiting import wait_until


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
    expect(page.locator("tbody .badge")).to_have_text(
        ["KILLED removed", "SUBMITTED held", "KILLED removed"]
    )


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
        assert not overflows(page)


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


def test_the_panel_keeps_its_stream_and_draws_a_progress_bar_in_place(open_page, submit, live):
    gate = live.home.parent / uuid4().hex
    script = (
        f"printf 'go\\n10%%' >&2; until [ -e {gate} ]; do sleep 0.1; done; echo result; "
        "printf '\\r50%%\\r100%%\\ndone\\n' >&2"
    )
    page = open_page(f"/cluster/app/{submit('sh', '-c', script)}.0")
    expect(page.locator(".output")).to_have_text("go\n10%")
    gate.touch()
    expect(page.locator("#why")).to_have_text("It has completed.")
    expect(page.locator("#output [aria-current]")).to_contain_text("stderr")
    expect(page.locator(".output")).to_have_text("go\n100%\ndone")


def test_sorting_and_paging_keep_the_readers_place(open_page, submit):
    page = open_page(f"/cluster/job-clusters/{submit('true', count=160, hold=True)}")
    for name in ("Run time", "Next"):
        link = page.get_by_role("link", name=name, exact=True)
        link.evaluate("link => link.scrollIntoView({block: 'center'})")
        place = page.evaluate("scrollY")
        with page.expect_navigation():
            link.click()
        assert page.evaluate("scrollY") == place > 0


def test_a_new_tokens_line_logs_in_and_a_reload_makes_no_other(open_page, live, tmp_path):
    page = open_page("/account/")
    page.get_by_label("Name").fill("laptop")
    page.get_by_role("button", name="Make the token").click()
    _, *line = page.locator("#login").text_content().split()
    assert "Logged in to" in live.run(*line, env={"CLUSTERMGR_HOME": str(tmp_path)}).stdout
    page.reload()
    expect(page.get_by_role("rowheader", name="laptop")).to_have_count(1)
    expect(page.locator("#secret, .errorlist")).to_have_count(0)


def test_a_terminal_opens_in_a_running_job_and_is_on_record(open_page, submit):
    cluster = submit("sleep", "600", env={"MARK": "of the job"})
    page = open_page(f"/cluster/app/{cluster}.0")
    page.get_by_role("button", name="Terminal").click()
    expect(page.locator("#terminal [role=status]")).to_contain_text("Connected")
    rows = page.locator(".xterm-rows")
    page.keyboard.type("printf '\\033[38;2;1;200;3m%s\\n' \"$MARK\"; echo rows=$(stty size)\n")
    expect(rows.get_by_text("of the job")).to_have_css("color", "rgb(1, 200, 3)")
    expect(rows).to_contain_text(f"rows={rows.locator('> div').count()} ")
    expect(page.locator("#timeline")).to_contain_text("ran a command in it")
    page.keyboard.type("exit 7\n")  # the refresh has left it the keyboard
    expect(page.locator("#terminal [role=status]")).to_have_text("Exited with code 7.")


def test_a_shell_is_attached_to_again_after_a_cut_and_shows_nothing_twice(open_page, submit):
    cluster = submit("/bin/sh", interactive=True)
    page = open_page(f"/cluster/app/{cluster}.0")
    page.evaluate(
        "void (WebSocket = class extends WebSocket { constructor(to) { window.last = super(to) } })"
    )
    page.get_by_role("button", name="Attach").click()
    status, rows = page.locator("#terminal [role=status]"), page.locator(".xterm-rows")
    expect(status).to_contain_text("Attached")
    page.keyboard.type("kept=$((6 * 7)); echo first=$kept\n")
    expect(rows).to_contain_text("first=42")
    page.evaluate("(window.cut = last).close()")
    wait_until(lambda: page.evaluate("last !== cut"))
    expect(status).to_contain_text("Attached")
    page.keyboard.type("echo second=$kept; exit\n")
    expect(page.locator("#why")).to_have_text("It has completed.")
    expect(rows).to_contain_text("second=42")
    assert rows.inner_text().count("first=42") == 1


def test_a_pipeline_is_laid_out_in_order_and_follows_its_jobs(open_page, submit, live):
    first = submit("true", hold=True, name="first")
    last = submit("true", after=[int(first)], name="last")
    page = open_page(f"/cluster/job-clusters/{last}/pipeline")
    steps = page.locator(".step")
    expect(page.locator("#arrows polyline")).to_have_count(1)
    places = [step.bounding_box() for step in steps.all()]
    assert places[0]["y"] + places[0]["height"] < places[1]["y"]
    expect(steps).to_have_text([f"{first} · first held", f"{last} · last idle"])
    live.run("release", first)
    expect(page.locator(".step.is-completed")).to_have_count(2)
    assert [step.bounding_box() for step in steps.all()] == places
    steps.first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"Cluster {first} ")
