import subprocess

import pytest

from jobs.models import Application
from tests.yarn.calls import Yarn


def context(yarn, command="true", spec=None, **members):
    return {
        "application-id": yarn.ok("POST", "/apps/new-application")["application-id"],
        "am-container-spec": {"commands": {"command": command}, **(spec or {})},
        **{name.replace("_", "-"): value for name, value in members.items()},
    }


def test_a_submission_takes_its_members_and_is_safe_to_repeat(pool, yarn):
    pool.add_node(gpus=1, label="gpu")
    gpu = {"resourceInformation": {"name": "yarn.io/gpu", "value": "1"}}
    download = {"resource": "https://example.org/a.sh", "type": "FILE", "size": "3"}
    body = context(
        yarn,
        spec={"local-resources": {"entry": {"key": "a.sh", "value": download}}, "credentials": {}},
        application_name="fit",
        application_tags={"tag": ["A", "b"]},
        queue="default",
        priority="3",
        max_app_attempts="2",
        app_node_label_expression="gpu",
        resource={"memory": "2048", "vCores": 2, "resourceInformations": gpu},
        unmanaged_AM="false",
        some_later_member=1,
    )
    assert yarn.listed() == []

    for _ in range(2):
        response = yarn.call("POST", "/apps/", body)
        assert (response.status_code, response.content) == (202, b"")

    app = yarn.client.get(response["Location"]).json()["app"]
    spec = Application.objects.get().spec
    names = ("id", "name", "applicationType", "applicationTags", "priority")
    assert [app[name] for name in names] == [body["application-id"], "fit", "YARN", "a,b", 3]
    assert (spec.cpus, spec.memory_mib, spec.gpus, spec.retries) == (2, 2048, 1, 1)
    assert (spec.label, spec.inputs[0].url) == ("gpu", download["resource"])
    assert "in use" in Yarn(pool.user("eve")).error("/apps", "POST", body)


def test_a_submission_may_be_xml(yarn):
    yarn.ok(
        "POST",
        "/apps",
        f"""<application-submission-context>
          <application-id>{context(yarn)["application-id"]}</application-id>
          <am-container-spec>
            <commands><command>echo</command><command>a &amp;&amp; b</command></commands>
            <environment><entry><key>A</key><value/></entry></environment>
            <service-data/>
          </am-container-spec>
          <resource><memory>
            64
          </memory></resource>
        </application-submission-context>""",
        status=202,
    )

    spec = Application.objects.get().spec
    assert (spec.command[-1], spec.env, spec.memory_mib) == ("echo a && b", {"A": ""}, 64)


def test_placeholders_are_filled_as_a_nodemanager_would(yarn, tmp_path):
    folder = tmp_path / "a b&c"
    folder.mkdir()
    variables = {"N": 7, "P": '{{N}}<CPS>"`x`"', "PLAIN": "{index}"}
    environment = {"entry": [{"key": key, "value": value} for key, value in variables.items()]}
    command = (
        "echo {{P}} $PLAIN {index} 1><LOG_DIR>/App.stdout 2><LOG_DIR>/App.stderr; "
        "cd /; echo kept > <LOG_DIR>/my.stdout; cat <LOG_DIR>/my.stdout"
    )
    yarn.ok("POST", "/apps", context(yarn, command, {"environment": environment}), status=202)
    spec = Application.objects.get().spec

    result = subprocess.run(spec.command, env=spec.env, cwd=folder, capture_output=True, text=True)

    assert (result.stdout, result.stderr) == ('7:"`x`" {index} {index}\nkept\n', "")
    assert [path.name for path in folder.iterdir()] == ["my.stdout"]


def local(resource, kind="FILE", key="a"):
    value = {"resource": resource, "type": kind}
    return {"spec": {"local-resources": {"entry": [{"key": key, "value": value}]}}}


@pytest.mark.parametrize(
    ("members", "named"),
    [
        (local("hdfs://namenode/a.jar"), "hdfs://namenode/a.jar"),
        (local("https://example.org/a.zip", "ARCHIVE"), "ARCHIVE"),
        (local("https://example.org/a", key="../a"), "leaves the job's folder"),
        ({"spec": {"credentials": {"secrets": {"entry": {"key": "k"}}}}}, "credentials"),
        ({"unmanaged_AM": True, "reservation_id": "r1"}, "unmanaged-AM, reservation-id"),
        ({"application_id": "nonsense"}, "Could not parse application id nonsense"),
        ({"application_id": "application_1_1"}, "another cluster's id"),
        ({"application_tags": {"tag": ["é"]}}, "application-tags"),
        ({"resource": {"memory": 10**6}}, "the largest, n1"),
        ({"resource": {"vCores": "many"}}, "resource.vCores"),
        ({"queue": "nope"}, 'no queue "nope"'),
        ({"command": " "}, "commands is empty"),
        ({"command": "a\0b"}, "NUL"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(pool, yarn, members, named):
    pool.add_node()

    error = yarn.error("/apps", "POST", context(yarn, **members))

    assert error.startswith("400 BadRequestException")
    assert named in error
    assert not Application.objects.exists()
