"""Measures clustermgr as shipped, beside its peers, in one run: `python -m benchmarks --help`."""

import atexit
import os
import shutil
import tempfile

# Before anything reads the environment: no benchmark may find a real cluster.
for _name in [name for name in os.environ if name.startswith(("CLUSTERMGR_", "DATABASE_URL"))]:
    del os.environ[_name]
os.environ["CLUSTERMGR_HOME"] = tempfile.mkdtemp(prefix="clustermgr-benchmarks-")
os.environ["DJANGO_SETTINGS_MODULE"] = "clustermgr.settings"
atexit.register(shutil.rmtree, os.environ["CLUSTERMGR_HOME"], ignore_errors=True)
