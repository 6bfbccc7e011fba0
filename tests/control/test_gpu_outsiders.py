from clustermgr.control import alerts, gpu_outsiders
from clustermgr.core.messages import GpuUse, NodeStatus, OutsideUse
from clustermgr.notifications.models import Address, Message
from jobs.models import Application


def test_an_outsider_is_named_to_the_job_on_that_card_alone(pool):
    node = pool.add_node("n1", gpus=3)
    for _ in range(2):
        pool.submit(gpus=1)
    pool.schedule()
    node.start_all()
    on_card = {
        launch.gpus[0]: Application.objects.get(cluster=launch.cluster)
        for launch in node.launches.values()
    }
    assert gpu_outsiders.everywhere() == []

    uses = [OutsideUse("bob", "python", gpus=[1, 2]), OutsideUse("eve", "R", memory_mib=2048)]
    node.sync(status=NodeStatus(outside=uses))

    (warning,) = gpu_outsiders.warnings_for(on_card[1])
    assert warning.startswith("The account bob (python) computes on GPU 1 of n1 outside")
    assert gpu_outsiders.warnings_for(on_card[0]) == []
    assert [(each.job, str(each)) for each in gpu_outsiders.everywhere()] == [(on_card[1], warning)]
    node.end(on_card[1])
    assert gpu_outsiders.everywhere() == []


def test_the_owner_and_the_administrators_are_told_once(pool, client):
    for user in (pool.admin, pool.alice, pool.user("carol")):
        Address.objects.create(user=user, url=f"{user}@lab.test", label=str(user))
    node, job = pool.add_node(gpus=2), pool.submit_job(gpus=1)
    pool.schedule()
    outside = [OutsideUse("bob", "python", gpus=[0])]
    node.sync(status=NodeStatus(outside=outside, gpus=[GpuUse(0), GpuUse(1, problem="lost")]))
    for _ in range(2):
        alerts.look_for_troubles()

    intruded = f"The account bob computes on the GPU of job {job}"
    told = Message.objects.filter(subject__contains="GPU").values_list("label", "subject")
    assert sorted(told) == [
        ("admin", "GPU 1 of the node n1 is set aside"),
        ("admin", intruded),
        ("alice", intruded),
    ]
    client.force_login(pool.alice)
    assert "The account bob (python) computes on" in client.get(f"/cluster/app/{job}").text
