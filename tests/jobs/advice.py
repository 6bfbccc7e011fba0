"""Doing what a piece of advice says, as the command line would ask it of the API."""

import re

from clustermgr.core.units import parse_duration, parse_size

_OPTIONS = {
    "--cause": ("cause", str),
    "--memory": ("memory_mib", parse_size),
    "--disk": ("disk_mib", parse_size),
    "--gpu-share": ("gpu_share_mib", parse_size),
    "--gpus": ("gpus", int),
    "--time": ("time_limit_seconds", lambda text: round(parse_duration(text))),
}


def follow(client, text, verb):
    """Run the one `clustermgr VERB ...` in the text, and return the outcome."""
    (command,) = re.findall(rf"`clustermgr {verb} ([^`]+)`", text)
    ids, *options = command.split()
    body = {"ids": [ids]}
    for option, value in zip(options[::2], options[1::2], strict=True):
        field, read = _OPTIONS[option]
        body[field] = read(value)
    response = client.post(f"applications/{'remove' if verb == 'rm' else verb}/", body)
    assert response.status_code == 200, response.content
    return response.json()
