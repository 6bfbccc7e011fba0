"""The program of a job that makes calls. It travels with the job, and imports nothing of ours.

    python worker.py VERSION OFFSET

It may meet any Python 3, and every import delays every call.
"""

import os
import sys

OWN_FOLDER = ".clustermgr-call"
RESULT = ".clustermgr-result"
# The first byte of a result. After RAISED and RETURNED comes a pickle, and after FAILED text.
RETURNED, RAISED, FAILED = b"+", b"-", b"!"


def run(own: str, offset: int) -> bytes:
    import pickle

    with open(os.path.join(own, "function"), "rb") as file:
        folder, inode, search_path = pickle.load(file)
        # Our copies come last: they are for a node that lacks the caller's modules.
        sys.path[:] = [*search_path, *sys.path[1:], os.path.join(own, "modules.zip")]
        try:
            if inode and os.stat(folder).st_ino == inode:  # not just a folder of the same name
                os.chdir(folder)
        except OSError:
            pass
        pickled_function = file.read()
    values = []
    try:
        function = pickle.loads(pickled_function)
        with open(os.path.join(own, "arguments"), "rb") as file:
            file.seek(offset)
            calls = pickle.load(file)
        for arguments, keywords in calls:
            values.append(function(*arguments, **keywords))
        return RETURNED + pickled(values)
    except BaseException as error:
        return raised(values, error)


def pickled(value: object) -> bytes:
    if "cloudpickle" not in sys.modules:  # else the value may be of a class that it rebuilt
        import pickle

        try:
            return pickle.dumps(value, 5)
        except Exception:
            pass
    import cloudpickle

    return cloudpickle.dumps(value, 5)


def raised(values: "list[object]", error: BaseException) -> bytes:
    """The parts are pickled apart, so that the traceback arrives even if the others cannot."""
    import traceback

    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    sys.stderr.write(text)
    parts = []
    for part in (values, error):
        try:
            parts.append(pickled(part))
        except Exception:
            parts.append(b"")
    return RAISED + pickled([*parts, text])


def main(version: str, offset: str) -> None:
    scratch, own_version = os.getcwd(), ".".join(map(str, sys.version_info[:2]))
    if own_version == version:
        result = run(os.path.join(scratch, OWN_FOLDER), int(offset))
    else:
        result = (
            FAILED
            + (
                f"The node's {sys.executable} is Python {own_version}, and the call is from "
                f"Python {version}. Functions travel only between equal versions."
            ).encode()
        )
    with open(os.path.join(scratch, RESULT), "wb") as file:
        file.write(result)
    sys.exit(not result.startswith(RETURNED))


if __name__ == "__main__":
    main(*sys.argv[1:])
