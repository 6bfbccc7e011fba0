"""The passes that the leading scheduler makes. `clustermgr.control.leader` runs them.

leadership  who leads, and how a frozen leader is shut out
reading     the cluster as the policies see it, kept up to date from what changed
passes      one pass: read, plan, apply
"""
