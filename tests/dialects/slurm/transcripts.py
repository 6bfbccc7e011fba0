"""Shell sessions with what real Slurm answered. To record one again, on a new Slurm cluster:

    scripts/slurm-cluster up DIR --accounting --slots 4 \\
        --set MinJobAge=300 --set AccountingStoreFlags=job_comment
    scripts/slurm-cluster exec DIR python $PWD/tests/dialects/slurm/transcripts.py FILE

A line that starts with "$ " is a command. Its output follows, with "|" at the end of each line so
that trailing blanks show, and then its exit status unless that is 0.
"""

import getpass
import re
import subprocess
import sys
from pathlib import Path

PRELUDE = """
exec 2>&1 </dev/null
shows() { for _ in $(seq 400); do "${@:2}" | grep -q "$1" && return; sleep .2; done; return 1; }
reaches() { shows "$2" sacct -nXP -j "$1" -o State; }
"""


def run(transcript, **options):
    """The same commands, with the answers of whatever Slurm is in PATH."""
    script = [PRELUDE]
    for command in re.findall(r"^\$ (.*)", transcript, re.MULTILINE):
        script += [f"cat <<'END'\n$ {command}\nEND", command, 'echo "[$?]"']
    said = subprocess.run(
        ["bash", "-c", "\n".join(script)], capture_output=True, text=True, **options
    )
    text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDTHH:MM:SS", said.stdout)
    lines = text.replace(getpass.getuser(), "USER").splitlines()
    marked = (line if re.match(r"\$ |\[\d+\]$", line) else f"{line}|" for line in lines)
    return "".join(f"{line}\n" for line in marked if line != "[0]")


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(run(path.read_text()))
