from django.db.models import F
from msgspec.structs import replace

from clustermgr.control import membership, why
from clustermgr.core import join
from clustermgr.core.messages import Gpu, GpuUse, NodeStatus, OutsideUse
from clustermgr.site.overview import overview
from nodes.models import Node
from tests.api.callers import Api, client_with, error_of


def test_a_nodes_row_in_the_list_is_its_detail_without_the_facts(pool, alice):
    outside = [OutsideUse("carol", "python", gpus=[0])]
    pool.add_node("b.example.org", gpus=1, label="gpu").sync(status=NodeStatus(outside=outside))
    pool.add_node("a")
    rows = alice.read("nodes/")["results"]
    assert [row["label"] for row in rows] == [None, "gpu"]
    assert rows[1]["outside"] == [{"account": "carol", "program": "python", "gpus": [0]}]
    for row in rows:
        detail = alice.read(f"nodes/{row['name']}:0/")
        assert detail.pop("facts")["capacity"]["cpus"] == 4
        del detail["status"]
        assert detail == row
    assert alice.rows(alice.read("nodes/", page_size=1)["next"], "name") == ["b.example.org"]


def test_monitors_see_no_accounts_or_mounts(pool, settings):
    settings.PUBLIC_READ = True
    outside = [OutsideUse("carol", "python", gpus=[0])]
    pool.add_node(gpus=1, isolates_gpus=True, docker_users="carol").sync(
        status=NodeStatus(outside=outside)
    )
    assert "carol" not in Api().get("nodes/").text + Api().get("nodes/n1/").text
    assert Api().rows("nodes/", "outside") == [None]
    node = Api().read("nodes/n1/")
    assert (node["cpus"], node["facts"], node["status"], node["outside"]) == (4, None, None, None)


def test_a_node_is_drained_resumed_resized_and_removed(pool, admin):
    agent = pool.add_node()
    node = admin.post("nodes/n1/drain/", {"reason": "new fan", "deadline_seconds": 60}).json()
    assert (node["drained_by"], node["drain_reason"]) == ("admin", "new fan")
    assert node["notice"].startswith("It gets no new work")
    assert node["drain_deadline"] > node["drained_at"]
    assert admin.post("nodes/n1/resume/").json()["state"] == "RUNNING"
    size = {"cpus": 2, "memory_mib": 1024, "gpus": 0}
    assert admin.post("nodes/n1/resize/", {"size": size}).json()["cpus"] == 2
    assert admin.post("nodes/n1/resize/", {"size": None}).json()["cpus"] == 4
    assert admin.delete("nodes/n1/").status_code == 204
    assert (admin.rows("nodes/", "name"), admin.rows("nodes/", "name", retired=True)) == (
        [],
        ["n1"],
    )
    assert client_with(agent.token).post("/agent/sync").status_code == 401


def test_a_label_is_added_given_and_removed_only_when_unused(pool, admin):
    pool.add_node()
    assert admin.post("labels/", {"name": "gpu"}).status_code == 201
    assert error_of(admin.post("labels/", {"name": "gpu"})) == (409, "refused", "name")
    assert error_of(admin.post("labels/", {"name": "a b"})) == (400, "bad_input", "name")
    assert admin.post("nodes/n1/label/", {"label": "gpu"}).json()["label"] == "gpu"
    label = admin.patch("labels/gpu/", {"exclusive": False}).json()
    assert label == {"name": "gpu", "exclusive": False, "node_count": 1}
    assert "n1" in admin.delete("labels/gpu/").json()["error"]["message"]
    admin.post("nodes/n1/label/", {"label": None})
    assert admin.delete("labels/gpu/").status_code == 204


def test_a_join_code_lets_an_agent_join(admin, settings):
    settings.SERVER_URL, settings.CERTIFICATE_PIN = "https://head:8088", "ab" * 32
    code = join.decode(admin.post("nodes/join-codes/").json()["code"])
    assert (code.url, code.pin) == ("https://head:8088", "ab" * 32)
    joined = client_with(code.secret).post("/agent/join", {"name": "n2", "instance": "first"})
    assert joined.json()["name"] == "n2"


def test_a_silent_node_is_shown_as_such_everywhere_and_gets_no_work(pool, alice):
    quiet = pool.add_node("quiet")
    Node.objects.update(heard_at_listening_seconds=F("heard_at_listening_seconds") - 100)
    pool.add_node("tiny", cpus=1)
    membership.sweep()
    job = pool.submit_job(cpus=2)
    pool.scheduler.run_pass()

    (row,) = alice.read("nodes/", silent=True)["results"]
    assert (row["name"], row["state"], row["condition"]) == ("quiet", "RUNNING", "silent")
    assert row["silent_since"] == row["heard_at"]
    assert alice.rows("nodes/", "condition", silent=False) == ["running"]
    assert overview().silent == 1
    assert b"clustermgr_silent_nodes 1.0" in alice.get("/metrics").content
    yarn = alice.get("/ws/v1/cluster/nodes/quiet:0").json()["node"]
    assert yarn["healthReport"].startswith("Silent since 20")
    assert "1 is silent" in why.explain(job).text

    quiet.sync()
    pool.schedule()
    assert (overview().silent, job.attempts.count()) == (0, 1)


def test_a_node_says_what_it_cannot_do_until_it_is_upgraded(pool, alice):
    pool.add_node("new", agent_version="1.1", keeper_version="1.1")
    pool.add_node("old", agent_version="1.0.0", abilities=[])

    new, old = alice.read("nodes/")["results"]

    assert (new["agent_version"], new["keeper_version"], new["lacks"]) == ("1.1", "1.1", [])
    assert "bring back new subfolders" in old["lacks"]


def test_each_card_is_shown_with_its_holders_and_its_health(pool, alice):
    agent = pool.add_node(gpus=4)
    uses = [GpuUse(0, 40, 900), GpuUse(1, gives_percent=False), GpuUse(2, problem="It is lost.")]
    agent.sync(status=NodeStatus(gpus=uses))
    shares, whole = pool.submit(count=2, gpu_share_mib=1024), pool.submit(gpus=1)
    pool.schedule()
    [cards] = alice.rows("nodes/", "cards")
    assert [(each["health"], each["percent"], each["memory_used_mib"]) for each in cards] == [
        ("ok", 40, 900),
        ("ok", None, 0),
        ("faulty", None, None),
        ("unknown", None, None),
    ]
    held = {each["shared_mib"]: each["jobs"] for each in cards if each["jobs"]}
    assert held == {
        0: [{"job": f"{whole.pk}.0", "owner": "alice", "share_mib": None}],
        2048: [{"job": f"{shares.pk}.{n}", "owner": "alice", "share_mib": 1024} for n in (0, 1)],
    }


def test_one_gpu_stays_drained_when_it_is_repaired_until_it_is_resumed(pool, admin):
    agent = pool.add_node(gpus=1)
    agent.sync(status=NodeStatus(gpus=[GpuUse(0, problem="It is lost.")]))
    refused = admin.post("nodes/n1/drain/", {"gpu": 0, "deadline_seconds": 1})
    assert error_of(refused) == (400, "bad_input", "deadline_seconds")
    assert error_of(admin.post("nodes/n1/drain/", {"gpu": 1})) == (404, "not_found", "gpu")
    node = admin.post("nodes/n1/drain/", {"gpu": 0, "reason": "new fan"}).json()
    assert (node["state"], node["cards"][0]["drain_reason"]) == ("RUNNING", "new fan")

    repaired = replace(agent.facts, gpus=[Gpu(0, "GPU-now-known")])
    agent.sync(facts=repaired, status=NodeStatus(gpus=[GpuUse(0)]))
    job = pool.submit_job(gpus=1)
    pool.schedule()
    assert "new fan" in why.explain(job).text
    assert admin.post("nodes/n1/resume/", {"gpu": 0}).json()["cards"][0]["health"] == "ok"
    pool.schedule()
    assert pool.agent_of(job) is agent
    assert error_of(admin.post("nodes/n1/resume/", {"gpu": 0})) == (409, "refused", "gpu")
