import shlex
import shutil
from pathlib import Path

import click

from clustermgr.cli.guesses import GuessedGroup
from clustermgr.cli.output import notice, say, warn
from clustermgr.dialects.slurm import commands


@click.group(cls=GuessedGroup)
def slurm() -> None:
    """Slurm's commands, for the scripts and tools that expect them.

    \b
    Examples:
      clustermgr slurm sbatch job.sh
      clustermgr slurm install ~/slurm-bin
    """


@slurm.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def install(folder: Path) -> None:
    """Write the commands into a folder, under Slurm's own names.

    For `srun` inside jobs, the nodes must see that folder and this Python.

    \b
    Examples:
      clustermgr slurm install ~/slurm-bin
    """
    found = shutil.which("sbatch")
    commands.install(folder)
    say(f"Wrote {', '.join(commands.NAMES)} into {folder}.")
    notice(f'To use them: export PATH={shlex.quote(str(folder.absolute()))}:"$PATH"')
    if found and not commands.is_ours(Path(found)):
        warn(f"{found} is another Slurm's. Whichever comes first in PATH is used.")


class _SlurmCommand(click.Command):
    """It reads its own arguments, as Slurm does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["arguments"] = args
        return []

    def invoke(self, ctx: click.Context) -> None:
        ctx.exit(commands.run(str(self.name), ctx.params["arguments"]))


for _name in commands.NAMES:
    _help = f"As Slurm's {_name}.\n\n\b\nExamples:\n  clustermgr slurm {_name} --help"
    slurm.add_command(_SlurmCommand(_name, help=_help))
