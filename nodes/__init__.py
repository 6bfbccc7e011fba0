"""The machines of the cluster, and their labels."""
