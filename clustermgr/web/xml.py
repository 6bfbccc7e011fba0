"""XML from outside, with its entities refused."""

from xml.etree import ElementTree

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from clustermgr.core.errors import BadInput


def parse_xml(data: bytes) -> ElementTree.Element:
    parser = DefusedXMLParser(target=ElementTree.TreeBuilder())
    expat = parser.parser
    try:
        return ElementTree.fromstring(data, parser)
    except DefusedXmlException:
        raise BadInput(
            f"Line {expat.CurrentLineNumber}: XML entities are not allowed. Write the value out."
        ) from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BadInput(f"This is not well-formed XML: {error}.") from None
