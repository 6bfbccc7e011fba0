"""The `clustermgr` command. Only the server-side commands load Django."""
