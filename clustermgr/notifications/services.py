"""Which addresses are allowed, and sending one text to one of them.

Apprise has plug-ins that run programs and options that read files or fetch URLs. So a URL never
reaches its registry: we choose the plug-in, and allow only the options named here.
"""

import re
import smtplib
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.mail import EmailMessage
from django.core.validators import validate_email

from clustermgr.core.errors import BadInput, Refused, Unreachable

MAIL = "mail"
LONGEST_URL = 2000
SEND_SECONDS = 30


class Service(NamedTuple):
    plugin: str  # within apprise.plugins
    schemes: tuple[str, ...]
    hosts: str  # a pattern for those of its own https:// URLs
    options: str = ""  # a pattern


SERVICES = {
    "slack": Service("slack.NotifySlack", ("slack",), r"hooks\.slack\.com", "to"),
    "teams": Service(
        "workflows.NotifyWorkflows",
        ("workflow", "workflows"),
        r"[a-z0-9.-]+\.(logic\.azure|api\.powerplatform)\.com",
        "api-version|sp|sv|sig|pa|route",
    ),
    "discord": Service("discord.NotifyDiscord", ("discord",), r"discord(app)?\.com", "thread"),
    "telegram": Service("telegram.NotifyTelegram", ("tgram", "telegram"), "", "to|topic|silent"),
    "ntfy": Service("ntfy.NotifyNtfy", ("ntfy", "ntfys"), r"ntfy\.sh", "mode|token|auth|priority"),
    "webhook": Service(
        "custom_json.NotifyJSON", ("json", "jsons", "http", "https"), "", r"-.+|\+authorization"
    ),
}
# Chats have no escape in common, so what they take for markup becomes its full-width twin.
_MARKUP = re.compile(r"[<>&@#*~`|\\\[\]]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


class Checked(NamedTuple):
    url: str
    label: str  # with no secret in it


def allowed() -> list[str]:
    return [MAIL] * settings.SENDS_MAIL + settings.NOTIFY_SERVICES


def check(text: str) -> Checked:
    """Its errors never repeat the address."""
    url = text.strip()
    if len(url) > LONGEST_URL or not url.isprintable() or " " in url:
        raise BadInput(f"An address is one word of up to {LONGEST_URL:,} characters.", field="url")
    if not is_mail(url):
        name, plugin = _plugin(url)
        if host := _own_host(name, plugin):
            name += f" at {host}"
        return Checked(url, f"{name} (…{url[-3:]})")
    url = url.removeprefix("mailto:")
    try:
        validate_email(url)
    except ValidationError:
        raise BadInput("That is neither a mail address nor a URL.", field="url") from None
    if not settings.SENDS_MAIL:
        raise Refused("This cluster sends no mail. An administrator sets EMAIL_URL.", field="url")
    name, _, domain = url.rpartition("@")
    return Checked(url, f"{name[0]}…@{domain}")


def is_mail(url: str) -> bool:
    return "://" not in url


def as_text(subject: str, url: str) -> str:
    """One line, in which nothing is markup to that address's service."""
    line = " ".join("".join(each if each.isprintable() else " " for each in subject).split())
    if is_mail(url):
        return line.replace("=?", "= ?")  # which would begin an encoded word
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + 0xFEE0), line)


def send(url: str, subject: str, body: str) -> None:
    """Raises Unreachable if it is worth trying again, and another ClusterError if not."""
    if is_mail(url):
        _send_mail(check(url).url, as_text(subject, url), body)
        return
    import apprise  # late: few installations need its memory

    heard: list[str] = []
    result = apprise.Apprise(_plugin(url)[1]).notify(
        body,
        as_text(subject, url),
        body_format="text",
        timeout=SEND_SECONDS,
        log_callback=lambda entry, _: heard.append(entry.message),
    )
    if not result:
        # Only the status: Apprise's own words may hold the address.
        status = re.search(r"error=(\d{3})", " ".join(heard))
        raise Unreachable(
            f"The service answered with status {status[1]}."
            if status
            else "The service did not answer, or did not take it."
        )


def _send_mail(to: str, subject: str, body: str) -> None:
    try:
        EmailMessage(subject, body, to=[to], headers={"Auto-Submitted": "auto-generated"}).send()
    except smtplib.SMTPRecipientsRefused as error:
        [(code, _)] = error.recipients.values()
        kind = Refused if code >= 500 else Unreachable
        raise kind(f"The mail server refused the address, with code {code}.") from None
    except smtplib.SMTPResponseException as error:
        raise Unreachable(f"The mail server answered with code {error.smtp_code}.") from None
    except OSError as error:
        raise Unreachable(f"The mail server did not answer: {error.strerror or error}") from None


def _plugin(url: str) -> tuple[str, Any]:
    """Checked at every use, since an administrator may since have allowed less."""
    name = _service_of(url)
    if name not in settings.NOTIFY_SERVICES:
        raise Refused(
            f"This cluster does not send to {name}. An administrator lists it in "
            f"CLUSTERMGR_NOTIFY_SERVICES. It sends to {', '.join(allowed()) or 'nothing yet'}.",
            field="url",
        )
    plugin = _build(name, url)
    if (host := _own_host(name, plugin)) and host not in settings.NOTIFY_HOSTS:
        raise Refused(
            f"This cluster does not send to the host {host}. An administrator lists it in "
            "CLUSTERMGR_NOTIFY_HOSTS.",
            field="url",
        )
    return name, plugin


def _service_of(url: str) -> str:
    scheme, _, rest = url.lower().partition("://")
    host = rest.partition("/")[0].removesuffix(":443")
    for name, service in SERVICES.items():
        is_its_own = scheme == "https" and host and re.fullmatch(service.hosts, host)
        if is_its_own or scheme in service.schemes:
            return name
    raise BadInput(f"Give a mail address, or a URL for {', '.join(SERVICES)}.", field="url")


def _build(name: str, url: str) -> Any:
    from apprise import AppriseAsset

    service = SERVICES[name]
    module, _, class_name = service.plugin.partition(".")
    kind = getattr(import_module(f"apprise.plugins.{module}"), class_name)
    # A redirect could lead anywhere, and the pictures would be fetched from Apprise's own site.
    asset = AppriseAsset(
        app_id="clustermgr", http_redirects=False, image_url_mask="", image_url_logo=""
    )
    try:
        if not url.lower().startswith("http"):
            parsed = kind.parse_url(url)
        else:
            parsed = (
                kind.parse_url(_as_json(url)) if name == "webhook" else kind.parse_native_url(url)
            )
        odd = [each for each in parsed["qsd"] if not re.fullmatch(service.options, each)]
        plugin = None if odd else kind(**parsed, asset=asset)
    except Exception:  # each plug-in has its own
        raise BadInput(f"That is not a whole address for {name}.", field="url") from None
    if odd:
        raise BadInput(f'An address may not have the option "{odd[0][:40]}".', field="url")
    return plugin


def _as_json(url: str) -> str:
    """An ordinary URL in Apprise's spelling, where options that start with - are passed on."""
    parts = urlsplit(url)
    query = urlencode([(f"-{name}", value) for name, value in parse_qsl(parts.query)])
    return parts._replace(scheme=parts.scheme.replace("http", "json"), query=query).geturl()


def _own_host(name: str, plugin: Any) -> str | None:
    """Where it posts, as the plug-in has read the URL, unless that is the service's own host."""
    host = str(plugin.host).lower()
    if plugin.port not in (None, 443 if plugin.secure or name == "teams" else 80):
        host += f":{plugin.port}"
    match name:
        case "webhook":
            return host
        case "ntfy":
            return None if plugin.mode == "cloud" else host
        case "teams":
            return None if re.fullmatch(SERVICES[name].hosts, host) else host
    return None
