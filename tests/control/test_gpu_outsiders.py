from clustermgr.control import gpu_outsiders
from clustermgr.core.messages import NodeStatus, OutsideUse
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
