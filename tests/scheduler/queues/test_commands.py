import json

from tests.scheduler.queues.files import TWO_QUEUES, capacity_file, import_capacity


def test_the_api_finds_a_queue_by_either_name(pool, client):
    pool.add_node(cpus=10)
    import_capacity(pool, TWO_QUEUES)
    pool.submit(queue="ml", count=3)
    client.force_login(pool.alice)

    ml = client.get("/api/v1/queues/ml/").json()

    assert client.get("/api/v1/queues/?name=ml").json()["results"] == [ml]
    assert client.get("/api/v1/queues/root.ml/").json() == ml
    assert (ml["guarantee"]["cpus"], ml["waiting"], ml["users"][0]["name"]) == (6, 3, "alice")
    assert (ml["is_default"], ml["max_time_seconds"], ml["default_memory_mib"]) == (
        False,
        None,
        512,
    )
    assert client.get("/api/v1/queues/default/").json()["is_default"]
    assert client.get("/api/v1/queues/nope/").status_code == 404
    assert client.post("/api/v1/queues/import/", b"", "application/xml").status_code == 403


def test_queues_are_imported_listed_and_exported_from_the_command_line(start_cluster, tmp_path):
    cluster = start_cluster("--no-agent")
    file = tmp_path / "queues.xml"
    file.write_bytes(capacity_file(TWO_QUEUES + "node-locality-delay = 40"))

    trial = cluster.run("queues", "import", file, "--dry-run")
    assert "add queue root.ml" in trial.stdout
    assert "Not honoured: node-locality-delay" in trial.stderr
    assert len(json.loads(cluster.run("queues", "--json").stdout)) == 2

    cluster.run("queues", "import", file)
    assert cluster.run("queues").stdout.splitlines()[-1].split()[:4] == [
        *("ml", "RUNNING", "60%", "100%")
    ]
    exported = cluster.run("queues", "export").stdout
    assert "already as the file says" in cluster.run("queues", "import", "-", input=exported).stderr

    wrong = cluster.run("queues", "import", "-", input=exported.replace(">60<", ">6<"), check=False)
    assert (wrong.returncode, wrong.stderr.count("\n")) == (2, 1)
