"""The passes that the leading scheduler makes. `clustermgr.control.leader` runs them.

leadership  who leads, and how a frozen leader is shut out
reading     the cluster as the policies see it, kept up to date from what changed
rows        what that reads
passes      one pass: read, plan, apply
faults      finding the job cluster that makes a pass fail, and setting it aside
explaining  storing why groups wait
retries     how long a retry waits for another node
"""
