"""What the server remembers of DAGs. Their runners are in `clustermgr.dialects.dag`."""
