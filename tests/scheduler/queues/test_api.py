from tests.scheduler.queues.files import TWO_QUEUES, import_capacity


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
