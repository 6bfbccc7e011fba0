"""Expressions, and their values for one job and one machine."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from clustermgr.core.errors import BadInput
from clustermgr.core.expressions import functions, patterns, syntax
from clustermgr.core.expressions.syntax import (
    Attribute,
    Call,
    Chain,
    Conditional,
    Literal,
    Node,
    Unary,
)
from clustermgr.core.expressions.values import (
    ERROR,
    UNDEFINED,
    Special,
    Value,
    binary,
    truth,
    unary,
)

# Attributes may refer to each other, so the size of the text bounds neither of these.
MAX_STEPS = 20_000
MAX_DEPTH = 200
MAX_PATTERNS = 100  # so that they all stay compiled
MAX_EVALS = 10
_CHARACTERS_PER_STEP = 16
_STEPS_PER_PATTERN = 40
_COSTLY = {"eval", *patterns.FUNCTIONS}


class Ad(dict[str, "Value | Expression"]):
    """A job's or a machine's attributes. Build it once if it is used often.

    Names ignore case, and a value of None is left out. `expressions` are texts such as
    JobSpec.attributes; `values` win over them.
    """

    def __init__(
        self, values: Mapping[str, Any] | None = None, expressions: Mapping[str, str] | None = None
    ) -> None:
        self.update((name.lower(), parse(text)) for name, text in (expressions or {}).items())
        self.update((name.lower(), v) for name, v in (values or {}).items() if v is not None)


_NO_AD = Ad()


@dataclass(frozen=True)
class Expression:
    text: str
    tree: Node = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.text

    def evaluate(
        self, my: Mapping[str, Any] = _NO_AD, target: Mapping[str, Any] = _NO_AD, *, now: float = 0
    ) -> Value:
        """The value at `now`, in epoch seconds. A bare name tries `my`, then `target`."""
        mine, theirs = (ad if isinstance(ad, Ad) else Ad(ad) for ad in (my, target))
        try:
            return _Evaluation(int(now)).value(self.tree, mine, theirs, 0)
        except _TooCostly:
            return ERROR

    def holds(
        self, my: Mapping[str, Any] = _NO_AD, target: Mapping[str, Any] = _NO_AD, *, now: float = 0
    ) -> bool:
        """Whether it is true or a number other than 0. UNDEFINED and ERROR do not hold."""
        return truth(self.evaluate(my, target, now=now)) is True

    def number(
        self, my: Mapping[str, Any] = _NO_AD, target: Mapping[str, Any] = _NO_AD, *, now: float = 0
    ) -> float:
        """The value as a rank: true is 1, and what is no number is 0."""
        value = self.evaluate(my, target, now=now)
        return float(value) if isinstance(value, int | float) and value == value else 0.0

    @cached_property
    def clauses(self) -> tuple["Expression", ...]:
        """The parts joined by &&, each with its own text. It holds when they all do."""
        if not (isinstance(self.tree, Chain) and self.tree.symbols[0] == "&&"):
            return (self,)
        parts = (parse(self.text[start:end]) for start, end in self.tree.spans)
        return tuple(clause for part in parts for clause in part.clauses)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The attributes that it reads, as written but without MY. or TARGET."""
        nodes = syntax.walk(self.tree)
        return tuple(dict.fromkeys(node.name for node in nodes if isinstance(node, Attribute)))

    @cached_property
    def calls_eval(self) -> bool:
        """If so, it may read any attribute, and not only its `names`."""
        return bool(_calls(self.tree, {"eval"}))

    @cached_property
    def is_unsteady(self) -> bool:
        """Whether it may give another value later, for the same attributes."""
        reads_clock = any(name.lower() == "currenttime" for name in self.names)
        return reads_clock or bool(_calls(self.tree, {"time", "formattime", "random", "eval"}))

    @cached_property
    def unknown_functions(self) -> tuple[str, ...]:
        """Calling one of these gives ERROR."""
        called = (node.name for node in syntax.walk(self.tree) if isinstance(node, Call))
        return tuple(name for name in called if name.lower() not in functions.FUNCTION_NAMES)


@lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """Raise BadInput for bad syntax, or a regular expression that can never be used."""
    text = text.strip()
    tree = syntax.tree_of(text)
    calls = _calls(tree, _COSTLY)
    _check_cost(calls)
    for call in calls:
        match call.arguments:
            case (Literal(str() as pattern), *_) if call.name.lower() != "eval":
                patterns.compiled_pattern(pattern)
    return Expression(text, tree)


def check_requirements(text: str, attributes: Mapping[str, str]) -> None:
    """Raise BadInput if, with the job's attributes written out, it is more than `parse` takes.

    Its clauses are evaluated one by one, so MAX_STEPS does not bound their total.
    """
    texts = {name.lower(): own for name, own in attributes.items()}
    pending, length, calls = [text], 0, []
    while pending:
        expression = parse(pending.pop())
        calls += _calls(expression.tree, _COSTLY)
        _check_cost(calls)
        if (length := length + len(expression.text)) > syntax.MAX_LENGTH:
            raise BadInput(
                "with the attributes that it reads written out, it is longer than the limit of "
                f"{syntax.MAX_LENGTH:,} characters. Shorten them, and let none refer to itself."
            )
        pending += [
            texts[node.name.lower()]
            for node in syntax.walk(expression.tree)
            if isinstance(node, Attribute) and node.scope != "target" and node.name.lower() in texts
        ]


def _calls(tree: Node, names: Collection[str]) -> list[Call]:
    nodes = syntax.walk(tree)
    return [node for node in nodes if isinstance(node, Call) and node.name.lower() in names]


def _check_cost(calls: list[Call]) -> None:
    evals = sum(call.name.lower() == "eval" for call in calls)
    if evals > MAX_EVALS:
        raise BadInput(f"eval() is called more than {MAX_EVALS} times, the limit.")
    if len(calls) - evals > MAX_PATTERNS:
        raise BadInput(
            f"regexp() is called more than {MAX_PATTERNS} times, the limit. Join patterns with |."
        )


class _TooCostly(Exception):
    pass


def _weight(value: Value) -> int:
    if isinstance(value, tuple):
        return len(value) + sum(map(_weight, value))
    return len(value) // _CHARACTERS_PER_STEP if isinstance(value, str) else 0


class _Evaluation:
    def __init__(self, now: int) -> None:
        self.now = now
        self.steps = 0

    def value(self, node: Node, my: Ad, target: Ad, depth: int) -> Value:
        self.steps += 1
        if self.steps > MAX_STEPS or depth > MAX_DEPTH:
            raise _TooCostly
        depth += 1
        match node:
            case Literal(value):
                return value
            case Attribute():
                return self.attribute(node, my, target, depth)
            case Chain():
                return self.chain(node, my, target, depth)
            case Unary(symbol, operand):
                return unary(symbol, self.value(operand, my, target, depth))
            case Call():
                return self.call(node, my, target, depth)
        test = self.value(node.test, my, target, depth)
        if node.then is None:
            return self.value(node.otherwise, my, target, depth) if test is UNDEFINED else test
        if isinstance(chosen := truth(test), Special):
            return chosen
        return self.value(node.then if chosen else node.otherwise, my, target, depth)

    def attribute(self, node: Attribute, my: Ad, target: Ad, depth: int) -> Value:
        name = node.name.lower()
        if node.scope == "target" or (not node.scope and name not in my):
            my, target = target, my
        found = my.get(name, self.now if name == "currenttime" else UNDEFINED)
        if isinstance(found, Expression):
            return self.value(found.tree, my, target, depth)
        self.steps += _weight(found)
        return found

    def chain(self, node: Chain, my: Ad, target: Ad, depth: int) -> Value:
        if node.symbols[0] not in ("&&", "||"):
            result = self.value(node.operands[0], my, target, depth)
            for symbol, operand in zip(node.symbols, node.operands[1:], strict=True):
                result = binary(symbol, result, self.value(operand, my, target, depth))
            return result
        decisive = node.symbols[0] == "||"
        result = not decisive
        for operand in node.operands:
            known = truth(self.value(operand, my, target, depth))
            if known is decisive or known is ERROR:
                return known
            if known is UNDEFINED:
                result = UNDEFINED
        return result

    def call(self, node: Call, my: Ad, target: Ad, depth: int) -> Value:
        name = node.name.lower()
        if name == "time" and not node.arguments:
            return self.now
        if name == "ifthenelse" and len(node.arguments) == 3:
            return self.value(Conditional(*node.arguments), my, target, depth)
        arguments = [self.value(argument, my, target, depth) for argument in node.arguments]
        self.steps += sum(map(_weight, arguments)) + (_STEPS_PER_PATTERN if name in _COSTLY else 0)
        if self.steps > MAX_STEPS:
            raise _TooCostly
        if name == "eval" and len(arguments) == 1:
            return self.eval(arguments[0], my, target, depth)
        if name == "formattime" and not arguments:
            arguments = [self.now]
        return functions.call(name, arguments)

    def eval(self, text: Value, my: Ad, target: Ad, depth: int) -> Value:
        if not isinstance(text, str):
            return ERROR if isinstance(text, Special) else text
        self.steps += len(text)  # parsing costs about a step a character
        if self.steps > MAX_STEPS:
            raise _TooCostly
        try:
            tree = syntax.tree_of(text)
        except (BadInput, RecursionError):
            return ERROR
        return self.value(tree, my, target, depth)
