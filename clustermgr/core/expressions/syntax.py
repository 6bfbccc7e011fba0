"""From the text of an expression to its tree."""

import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn, TypeAlias

from clustermgr.core.errors import BadInput
from clustermgr.core.expressions.values import ERROR, UNDEFINED, Value

MAX_LENGTH = 16_384
MAX_NESTING = 100


class Literal(NamedTuple):
    value: Value


class Attribute(NamedTuple):
    scope: str  # "my", "target", or "" for either
    name: str  # as written


class Unary(NamedTuple):
    symbol: str
    operand: "Node"


class Chain(NamedTuple):
    """Operators of one precedence. Flat, so that a list of 500 machines is not 500 deep."""

    operands: tuple["Node", ...]
    symbols: tuple[str, ...]
    spans: tuple[tuple[int, int], ...] = ()  # where each operand is in the text


class Conditional(NamedTuple):
    test: "Node"
    then: "Node | None"  # None in `test ?: otherwise`
    otherwise: "Node"


class Call(NamedTuple):
    name: str  # as written; "{" makes a list
    arguments: tuple["Node", ...]


Node: TypeAlias = Literal | Attribute | Unary | Chain | Conditional | Call

_LOOSEST_FIRST = (
    *("||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %"),
)
_PRECEDENCE = {symbol: n for n, level in enumerate(_LOOSEST_FIRST) for symbol in level.split()}
_WORD_OPERATORS = {"is": "=?=", "isnt": "=!="}
_SCOPES = {"my": "my", "self": "my", "target": "target", "other": "target"}
_CONSTANTS: dict[str, Value] = {
    "true": True,
    "false": False,
    "undefined": UNDEFINED,
    "error": ERROR,
}
_TOKEN = re.compile(
    r"""(?P<number>(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?)
      | (?P<name>[A-Za-z_]\w*)
      | (?P<string>"(?:[^"\\]|\\.)*+")
      | (?P<symbol>=\?=|=!=|>>>|[=!<>]=|&&|\|\||<<|>>|\?\s*+:|\S)""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_HINTS = {
    "=": " Write == to compare.",
    '"': " A string is not closed.",
    "'": " Strings take double quotes.",
    "#": " A remark needs a line of its own.",
}


class _Token(NamedTuple):
    kind: str  # "number", "name", "string", "end", or the symbol itself
    text: str
    start: int
    end: int


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        kind = "".join(match[0].split()) if match.lastgroup == "symbol" else str(match.lastgroup)
        yield _Token(_WORD_OPERATORS.get(match[0].lower(), kind), match[0], *match.span())
    yield _Token("end", "", len(text), len(text))


def _unescaped(quoted: str) -> str:
    """An unknown escape keeps its backslash, which people expect of "\\." in a pattern."""
    known = {"n": "\n", "t": "\t", "r": "\r", '"': '"', "'": "'", "\\": "\\"}
    return re.sub(r"\\(.)", lambda match: known.get(match[1], match[0]), quoted[1:-1])


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _tokens(text)
        self.token = next(self.tokens)
        self.read_to = 0
        self.nesting = 0

    def fail(self, cause: str) -> NoReturn:
        shown = self.text if len(self.text) <= 120 else self.text[:117] + "..."
        raise BadInput(f"`{shown}` is not a valid expression: {cause}")

    def unexpected(self) -> NoReturn:
        if self.token.kind == "end":
            self.fail("it ends too early.")
        where = f"at character {self.token.start + 1}"
        self.fail(f"unexpected `{self.token.text[:40]}` {where}.{_HINTS.get(self.token.kind, '')}")

    def take(self, kind: str) -> str:
        token = self.token
        if token.kind != kind:
            self.unexpected()
        self.read_to, self.token = token.end, next(self.tokens, token)
        return token.text

    def took(self, kind: str) -> bool:
        return self.token.kind == kind and bool(self.take(kind))

    def descend(self) -> None:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            self.fail(f"it is nested more than {MAX_NESTING} levels deep.")

    def expression(self) -> Node:
        outer = self.nesting
        self.descend()
        node = self.operators(0)
        if self.took("?"):
            then = self.expression()
            self.take(":")
            node = Conditional(node, then, self.expression())
        self.nesting = outer
        return node

    def operators(self, loosest: int) -> Node:
        start, outer = self.token.start, self.nesting
        node = self.operand()
        while (level := _PRECEDENCE.get(self.token.kind, -1)) >= loosest:
            self.descend()
            operands, symbols, spans = [node], [], [(start, self.read_to)]
            while _PRECEDENCE.get(symbol := self.token.kind) == level:
                self.take(symbol)
                operand_start = self.token.start
                symbols.append(symbol)
                operands.append(self.operators(level + 1))
                spans.append((operand_start, self.read_to))
            node = Chain(tuple(operands), tuple(symbols), tuple(spans))
        self.nesting = outer
        return node

    def operand(self) -> Node:
        outer = self.nesting
        node: Node
        if self.token.kind in ("!", "-", "+", "~"):
            self.descend()
            node = Unary(self.take(self.token.kind), self.operand())
        else:
            node = self.atom()
            while self.token.kind in ("[", "."):
                self.descend()
                node = Chain((node, self.selector()), ("[",))
            if self.took("?:"):  # it binds tighter than any operator
                self.descend()
                node = Conditional(node, None, self.operand())
        self.nesting = outer
        return node

    def selector(self) -> Node:
        """`[index]`, or `.name`, which parses although no value here is a record."""
        if self.took("."):
            return Literal(self.take("name"))
        self.take("[")
        index = self.expression()
        self.take("]")
        return index

    def atom(self) -> Node:
        if self.token.kind == "number":
            return Literal(self.number())
        if self.token.kind == "string":
            return Literal(_unescaped(self.take("string")))
        if self.took("("):
            node = self.expression()
            self.take(")")
            return node
        if self.took("{"):
            return Call("{", self.arguments("}"))
        name = self.take("name")
        if name.lower() in _CONSTANTS:
            return Literal(_CONSTANTS[name.lower()])
        if self.took("("):
            return Call(name, self.arguments(")"))
        if name.lower() in _SCOPES and self.took("."):
            return Attribute(_SCOPES[name.lower()], self.take("name"))
        return Attribute("", name)

    def number(self) -> int | float:
        text = self.take("number")
        if not text.isdigit():
            return float(text)
        if len(text) > 19 or int(text) >= 2**63:
            self.fail(f"{text[:40]} does not fit in 64 bits.")
        return int(text)

    def arguments(self, closer: str) -> tuple[Node, ...]:
        arguments: list[Node] = []
        while not self.took(closer):
            if arguments:
                self.take(",")
            arguments.append(self.expression())
        return tuple(arguments)


def tree_of(text: str) -> Node:
    parser = _Parser(text)
    if len(text) > MAX_LENGTH:
        parser.fail(f"it has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    node = parser.expression()
    parser.take("end")
    return node


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        match node:
            case Chain(children) | Call(_, children):
                pending.extend(reversed(children))
            case Unary(_, operand):
                pending.append(operand)
            case Conditional():
                pending.extend(part for part in reversed(node) if part is not None)
