"""What a server that holds a release's backup says: exit statuses, and the fields of answers."""

import json
import os
import re
import shlex
import shutil
from xml.etree import ElementTree

from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from clustermgr.cli.main import main
from clustermgr.core import locks
from tests.release.pins import known_to

# In this order, as the later ones change things.
FIRST_COMMANDS = """
q --json
q --all --json
q 1 --json
show 1 --json
show 1.1 --json
show 1.0-1 --json
show 2 --json
show 5.0 --json
why 1 --json
why 7.0 --json
nodes --json
queues --json
usage --queue ml --since 2000-01-01 --json
users --json
tokens --json
logs 1.0
wait 2
wait 1
wait 7
wait 5 --timeout 1s
show 99
logs 99.0
rm 99
show twelve
q --no-such-option
run --memory much -- true
run --queue nowhere -- true
submit no-such-file.sub
submit --dry-run --json job.sub
edit 7.0 --priority 3 --json
release 7.0 --json
hold 7.0 --json
retry 1.1 --json
rm 7.1 --json
rm 2 --json
users add dora --json
tokens add monitor --json
run --terse -- true
queues import --json fair.xml
"""
COMMANDS = {
    "1.0.0": FIRST_COMMANDS,
    "1.1.0": """
show 9.0 --json
show 10 --json
show 11 --json
why 12.0 --json
top --json
queues show --json
queues show --user bob --json
schedules --json
schedules show 1 --json
notify --json
notify log --json
users invite carol --json
signal 9.0 USR1 --json
requeue 9.0 --json
""",
}
FAIR_FILE = """<allocations>
  <queue name="default"/><queue name="ml"><weight>2</weight></queue>
</allocations>"""
SUBMIT_FILE = "executable = /bin/echo\narguments = $(x)\noutput = $(x).out\nqueue x in a b\n"
APP = "apps/{app}"
ATTEMPT = APP + "/appattempts/{attempt}"
YARN = ("info", "metrics", "scheduler", "userinfo", "appstatistics", "nodes", "nodes/large:0")
YARN += ("apps", APP, *(f"{APP}/{part}" for part in ("state", "queue", "priority", "timeouts")))
YARN += (f"{APP}/timeouts/LIFETIME", f"{APP}/appattempts", ATTEMPT, f"{ATTEMPT}/containers")
YARN += (ATTEMPT + "/containers/{container}", "get-node-labels", "get-node-to-labels")
YARN += ("label-mappings", "nodes/large:0/get-labels", "apps/application_1_9999")


def current(api, folder, version):
    """`api` is the administrator's, at that version's backup. `folder` is an empty one."""
    commands = [line for text in known_to(version, COMMANDS) for line in text.strip().splitlines()]
    lines = {*_metrics(api), *_yarn(api, YARN), *_commands(api, folder, commands)}
    return lines | {f"fair {line}" for line in _yarn(api, ["scheduler"])}


def fields(value, path):
    """A null says only that the field is there, so that one may come to have a value."""
    yield path.rstrip()
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, f"{path}[]")
    elif value is not None:
        yield f"{path}: {({str: 'string', bool: 'boolean'}).get(type(value), 'number')}"


def _metrics(api):
    _, body = api.link.request("GET", "/metrics")
    text = body.decode()
    for family in text_string_to_metric_families(text):
        yield f"metric {family.name}: {family.type}"
        for sample in family.samples:
            yield from (f"metric {family.name} {label}" for label in sample.labels)
            words = {key: sample.labels[key] for key in sample.labels.keys() & {"state", "kind"}}
            yield from (f"metric {family.name} {key} = {word}" for key, word in words.items())


def _yarn(api, routes):
    attempt, container = (
        next(each["id"] for each in api.listing(listing) if each["job"] == "5.0")
        for listing in ("attempts/", "containers/")
    )
    app = api.get("applications/5.0/")["yarn_id"]
    for route in routes:
        path = route.format(app=app, attempt=attempt, container=container)
        name = f"yarn {re.sub(r'{[^}]*}', '{}', route)}"
        for kind in ("json", "xml"):
            accept = {"Accept": f"application/{kind}"}
            status, body = api.link.request("GET", f"/ws/v1/cluster/{path}", None, accept)
            yield f"{name} {kind} {status}"
            if kind == "json":
                yield from fields(json.loads(body), f"{name} json ")
            else:
                yield from _elements(ElementTree.fromstring(body), f"{name} xml ")


def _elements(element, path):
    yield f"{path}/{element.tag}"
    for child in element:
        yield from _elements(child, f"{path}/{element.tag}")


def _commands(api, folder, commands):
    (folder / "job.sub").write_text(SUBMIT_FILE)
    (folder / "fair.xml").write_text(FAIR_FILE)
    env = {"CLUSTERMGR_HOME": str(folder), "CLUSTERMGR_URL": api.url, "CLUSTERMGR_TOKEN": api.token}
    before = os.getcwd()
    os.chdir(folder)
    try:
        for line in commands:
            result = CliRunner().invoke(main, shlex.split(line), env=env, catch_exceptions=False)
            yield f"cli `{line}` exits with {result.exit_code}"
            if "--json" in line:
                assert result.stdout, (line, result.stderr)
                yield from fields(json.loads(result.stdout), f"cli `{line}` ")
            elif "--terse" in line:
                yield f"cli `{line}` prints {re.sub('[0-9]+', 'N', result.stdout.strip())}"
        # Its exit status tells of the machine.
        findings = CliRunner().invoke(main, ["doctor", "--json"], env=env).stdout
        yield from fields(json.loads(findings), "cli `doctor --json` ")
        for what, other in (("no cluster", "CLUSTERMGR_URL"), ("no token", "CLUSTERMGR_TOKEN")):
            result = CliRunner().invoke(main, ["q"], env={**env, other: None})
            yield f"cli `q` with {what} exits with {result.exit_code}"
    finally:
        os.chdir(before)
        _end_followers(folder)


def _end_followers(folder):
    """No node runs the job, so its follower would outlive the server by a quarter of an hour."""
    for lock in folder.glob("following/watched/*.lock"):
        shutil.rmtree(lock.with_suffix(""))
        with locks.holding(lock):  # which it holds until it has nothing left to watch
            pass
