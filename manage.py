#!/usr/bin/env python
import sys

from clustermgr.launcher.django_project import manage

if __name__ == "__main__":
    manage(sys.argv)
