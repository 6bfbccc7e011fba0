"""The REST API of YARN's ResourceManager, under /ws/v1/cluster, with all of its oddities."""
