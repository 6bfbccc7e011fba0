VERSION = "1.1.0"
VERSION_HEADER = "Clustermgr-Version"  # on every answer of a server since 1.1
