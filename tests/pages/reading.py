"""Reading a page as a person would."""

import html
import re

from django.utils.html import strip_tags


def words(response):
    """The text of the page's main part, with single spaces."""
    main = response.text.partition("<main")[2].partition(">")[2]
    spaced = re.sub(r"</(dt|dd|td|th|h[12]|p|li)>", " ", main)
    return " ".join(html.unescape(strip_tags(spaced)).split())


def title(response):
    return html.unescape(re.search(r"<title>(.*?) · clustermgr", response.text)[1])


def listed(response):
    return [str(row) for row in response.context["table"].rows]


def link(response, rel):
    found = re.search(rf'rel="{rel}" href="([^"]+)"', response.text)
    return found and response.request["PATH_INFO"] + html.unescape(found[1])
