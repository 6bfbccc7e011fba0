#!/usr/bin/env python
import sys

from clustermgr.core.errors import ClusterError
from clustermgr.launcher.management import manage

if __name__ == "__main__":
    try:
        manage(sys.argv)
    except ClusterError as error:
        sys.exit(f"Error: {error}")
