"""clustermgr."""
