"""Looking after an installation: backups, checks and systemd units."""

import shlex
from pathlib import Path

import click

from clustermgr.cli.main import Exit
from clustermgr.cli.options import json_option
from clustermgr.cli.output import notice, paint, print_json, printable, say
from clustermgr.core.errors import BadInput, NotFound, Refused
from clustermgr.core.units import format_size
from clustermgr.launcher import django_project, services, supervisor
from clustermgr.launcher.home import Home

LEVEL_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Save the database, jobs' files and the secrets in one zip file. The cluster may be running.

    The file holds every user's jobs and the server's keys, and only you can read it. An earlier
    backup of this cluster is replaced, once the new one is whole. No other file is.

    \b
    Examples:
      clustermgr backup /backups/clustermgr-$(date +%F).zip
    """
    home, target = Home.find(), file.resolve()
    if not django_project.has_database(home):
        raise Refused(f"There is no cluster to back up in {home.path}. Is CLUSTERMGR_HOME right?")
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise BadInput(f"Cannot write {file}. Name a plain file in a folder that exists.")
    with django_project.entered():
        from clustermgr.launcher import backups, schema

        if any(target.is_relative_to((home.path / name).resolve()) for name in backups.KEPT):
            raise BadInput(f"{file} is among the files that it would hold. Name another folder.")
        schema.connect()
        try:
            earlier = backups.back_up(target)
        except OSError as error:
            # Name the file at fault, unless it is the draft, which nobody has heard of.
            is_draft = not error.filename or ".new-" in str(error.filename)
            cause = error.strerror if is_draft else f"{error.filename}: {error.strerror}"
            raise Refused(f"Could not save {file}: {cause}. Nothing was changed.") from error
    size = format_size(max(target.stat().st_size / 2**20, 0.1))
    instead = f", in place of the backup of {earlier.when}" if earlier else ""
    notice(f"Saved {size} to {file}{instead}.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Bring a backup into an empty state folder, or into the empty database at DATABASE_URL.

    \b
    Examples:
      clustermgr restore clustermgr-2030-01-31.zip && clustermgr up
      DATABASE_URL=postgres://db/clustermgr clustermgr restore clustermgr-2030-01-31.zip
    """
    home = Home.find()
    django_project.set_up()
    from clustermgr.launcher import backups, schema

    with (
        home.naming_a_full_disk(),
        backups.opened(file) as (archive, manifest),
        supervisor.supervising(home),
        django_project.entered(),
    ):
        schema.connect()
        backups.restore(archive, manifest)
    notice(f"Restored the backup of {manifest.when}. Start it with `clustermgr up`.")


@click.command()
@json_option
@click.pass_context
def doctor(context: click.Context, as_json: bool) -> None:
    """Check this installation, and say how to mend what is wrong.

    The exit status is 1 if there is a problem, and 0 if there are only warnings.

    \b
    Examples:
      clustermgr doctor
    """
    from clustermgr.launcher.doctor import examine

    findings = list(examine(Home.find()))
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for level, topic, text, fix in findings:
            click.echo(f"{paint(f'{level:8}', LEVEL_COLOURS[level])} {topic:10} {printable(text)}")
            if fix:
                say(f"{'':19} {fix}", "bold")
    if any(finding.level == "problem" for finding in findings):
        context.exit(Exit.FAILED)


@click.group()
def service() -> None:
    """Run clustermgr under systemd.

    \b
    Examples:
      clustermgr service install --listen 0.0.0.0
    """


@service.command(context_settings={"ignore_unknown_options": True})
@click.option("--agent", is_flag=True, help="Run only an agent, rather than `up`.")
@click.option("--join", metavar="CODE", help="With --agent: the code from `clustermgr nodes add`.")
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the unit here, rather than into systemd's folder.",
)
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def install(
    context: click.Context, agent: bool, join: str | None, into: Path | None, options: list[str]
) -> None:
    """Write a unit that starts `up` at boot, and restarts it without ending jobs.

    OPTIONS are those of `up`, or of `agent`. Today's settings (CLUSTERMGR_*, DATABASE_URL, PG*,
    proxies, TMPDIR and the like) go into a private file beside the state. As root it is a system
    unit, otherwise your own.

    \b
    Examples:
      sudo clustermgr service install --listen 0.0.0.0
      sudo clustermgr service install --agent --join cm1_...
    """
    from clustermgr.launcher.doctor import logins

    if join and not agent:
        raise click.UsageError("--join goes with --agent.")
    command = "agent" if agent else "up"
    _check_options(context.find_root(), command, options)
    secrets = {"CLUSTERMGR_JOIN_CODE": join} if join else {}
    home, folder = Home.find(), into or services.unit_folder()
    unit, settings = services.install(home, folder, command, options, secrets)
    say(str(unit))
    notice(f"{services.settings_file(home, command)} keeps {', '.join(settings)}.")
    systemctl = shlex.join(services.systemctl())
    name = shlex.quote(str(unit.absolute())) if into else unit.name
    notice(f"Stop any `clustermgr {command}` that you started by hand, then start the unit:\n")
    notice(f"  {systemctl} daemon-reload")
    notice(f"  {systemctl} enable {name}")
    if release := services.way_past_old_jobs(unit):
        notice(f"  {systemctl} stop {unit.name}")
        notice("  # Jobs inside the old unit would keep it from starting. They lose their limits:")
        notice(f"  {release}")
    notice(f"  {systemctl} restart {unit.name}")
    if not services.is_system_wide():
        notice("  loginctl enable-linger    # so that it runs while you are logged out")
    elif (danger := logins.shared_memory()) and danger.fix:
        notice(f"\n{danger.text}", "yellow")
        notice(danger.fix)


@service.command()
@click.option("--agent", is_flag=True, help="Remove the agent's unit, rather than that of `up`.")
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder that `install --into` wrote it to.",
)
def uninstall(agent: bool, into: Path | None) -> None:
    """Stop the unit and remove it. Jobs keep running, and the state folder stays.

    \b
    Examples:
      sudo clustermgr service uninstall --agent
    """
    command, other = ("agent", "up") if agent else ("up", "agent")
    folder = into or services.unit_folder()
    unit = folder / services.UNIT_NAMES[command]
    if not unit.exists():
        if (folder / services.UNIT_NAMES[other]).exists():
            hint = f" For the unit that is there, {'leave out' if agent else 'give'} --agent."
        else:
            hint = "" if into or services.is_system_wide() else " For a system unit, use sudo."
        raise NotFound(f"There is no {unit}.{hint}")
    services.uninstall(unit)
    notice(f"Removed {unit}. Jobs keep running; `clustermgr down` stops those on this machine.")
    if (settings := services.settings_file(Home.find(), command)).exists():
        notice(f"Its settings stay in {settings}.")


def _check_options(root: click.Context, name: str, options: list[str]) -> None:
    """Now, rather than in the journal of a unit that will not start."""
    assert isinstance(root.command, click.Group)
    command = root.command.get_command(root, name)
    assert command is not None
    command.make_context(name, list(options), parent=root).close()
