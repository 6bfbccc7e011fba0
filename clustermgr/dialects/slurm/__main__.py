"""What the installed commands run. It does without click, since tools poll them."""

import sys

from clustermgr.dialects.slurm import commands

if __name__ == "__main__":
    sys.exit(commands.run(sys.argv[1], sys.argv[2:]))
