"""Our evaluator against HTCondor's own."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clustermgr.core.expressions import ERROR, UNDEFINED, Ad, parse

pytest.importorskip("htcondor2")  # it turns on the rules and functions that matchmaking has
classad2 = pytest.importorskip("classad2")

JOB = {"RequestMemory": 2048, "Owner": "alice", "Shared": 1}
MACHINE = {"Memory": 4096, "OpSys": "LINUX", "CUDACapability": 7.5, "Fast": True, "Shared": 2}

NUMBERS = st.sampled_from(
    ["0", "1", "2", "7", "0.0", "1.0", "2.5", "1e2", "Memory", "MY.RequestMemory", "Shared"]
)
STRINGS = st.sampled_from(['""', '"a"', '"A"', '"linux"', '"a, b"', '"12"', "opsys", "MY.Owner"])
OTHERS = st.sampled_from(
    [
        "true",
        "FALSE",
        "undefined",
        "error",
        "Fast",
        "Missing",
        "TARGET.Shared",
        "MY.Memory",
        "TARGET.CUDACapability",
    ]
)
BINARY = st.sampled_from(
    [
        "||",
        "&&",
        "==",
        "!=",
        "=?=",
        "=!=",
        "is",
        "isnt",
        "<",
        "<=",
        ">",
        ">=",
        "+",
        "-",
        "*",
        "/",
        "%",
        "?:",
        "&",
        "|",
        "^",
    ]
)


def compound(inner):
    return st.one_of(
        st.builds("{} {} {}".format, inner, BINARY, inner),
        st.builds("({} {} {})".format, inner, BINARY, inner),
        st.builds("{}{}".format, st.sampled_from("!-"), inner),
        st.builds("({} ? {} : {})".format, inner, inner, inner),
        st.builds("ifThenElse({}, {}, {})".format, inner, inner, inner),
        st.builds("{}({})".format, st.sampled_from(["isUndefined", "isError", "isString"]), inner),
        st.builds("{}({})".format, st.sampled_from(["int", "real"]), inner),
    )


def htcondor_value(text):
    job, machine = classad2.ClassAd(JOB), classad2.ClassAd(MACHINE)
    value = classad2.ExprTree(text).eval(job, machine)
    if isinstance(value, classad2.Value):
        return ERROR if value is classad2.Value.Error else UNDEFINED
    return tuple(value) if isinstance(value, list) else value


def check(text):
    ours, theirs = parse(text).evaluate(Ad(JOB), Ad(MACHINE)), htcondor_value(text)
    assert (type(ours), ours) == (type(theirs), theirs), text


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.recursive(NUMBERS | STRINGS | OTHERS, compound, max_leaves=8))
def test_operators_agree(text):
    check(text)


@pytest.mark.parametrize(
    "text",
    [
        *("-7 / 2", "-7 % 3", "7 % -3", "1 << 4", "-16 >> 2", "~5", "9223372036854775807 + 1"),
        *("{1, 2}[1]", "{1, 2}[2]", "1 ? : 2 + 3", r'"say \"hi\""', "nosuch(1)", "int()"),
        *('regexp("^LIN", OpSys)', 'regexp("inu", OpSys)', 'regexp("inu", OpSys, "i")'),
        *('regexp("a", Missing)', 'regexp("a", 1)', 'regexp("^(node|gpu)[0-9]+$", "gpu03")'),
        *("int(2.9)", "int(-2.9)", 'int("12abc")', 'int("abc")', "floor(-2.5)", "ceiling(2.1)"),
        *("round(2.5)", "round(3.5)", "pow(2, 10)", "pow(2, -1)", "pow(2.0, 2)", 'bool("true")'),
        *("max({1, 5, 3})", "max({1, 2.5})", "min({2048, Missing})", "max({})", 'max({"a"})'),
        *("sum({1, 2})", "avg({1, 2})", "quantize(5, 4)", "quantize(3, {1, 4, 16})"),
        *("quantize(20, {1, 16})", 'size("abc")', "size({1, 2})", "size(1)"),
        *('member("A", {"a", "b"})', "member(3, {1, 2})", "member(Missing, {1})"),
        *('identicalMember("A", {"a"})', 'strcat("a", 1, true)', 'strcat("a", Missing)'),
        *('join("-", {1, "b"})', 'substr("abcdef", 1, 3)', 'substr("abcdef", -2)'),
        *('substr("abcdef", 1, -1)', 'toUpper("a")', 'toLower("A")', "string(12)"),
        *('strcmp("a", "a")', 'stricmp("a", "A")', 'versioncmp("1.9", "1.10") < 0'),
        *('stringListMember("b", "a, b")', 'stringListMember("B", "a,b")', 'split("a, b c")[2]'),
        *('stringListIMember("B", "a b")', 'stringListMember("a", "a;b", ";")'),
        *("group.user", "Memory.size"),
        *('!stringListMember("a", Missing)', '!stringListMember(Missing, "a")'),
        *("stringListIMember(Missing, Missing)", "other.Shared", "self.Shared"),
        *('stringListSize("a, b,c")', "isInteger(1)", "isReal(1)", "isBoolean(1)", "isList({})"),
        *("string(1.5)", "string(0.0)", "string(-1e20)", 'string({1, 2.5, "a"})', "string({})"),
        *('string(real("inf"))', 'string(real("nan"))', 'strcat("a", CUDACapability)'),
        *('join(",", 1.5, Missing, 2)', "join({1, 2})", 'join(",", Missing)', 'toUpper("é")'),
        *('eval("Memory * 2")', 'eval(strcat("Op", "Sys"))', 'eval("1 +")', "eval(2.5)"),
        *("eval(Missing)", 'eval("Missing")', "random(1)", 'random("5")', "isReal(random())"),
        *(f"interval({seconds})" for seconds in (0, 67, 600, 3661, 864000, -100000, 6.9, '"x"')),
        *('stringListsIntersect("a,b", "b,c")', 'stringListsIntersect("a,b", "B")'),
        *('stringListsIntersect("a;b", "b", ";")', 'stringListsIntersect("a", Missing)'),
        *('stringListSubsetMatch("a,b", "b,c,a")', 'stringListSubsetMatch("a", Missing)'),
        *('stringListISubsetMatch("A", "a,b")', 'stringListSum("1,2")', 'stringListAvg("1,2")'),
        *('stringListMax("1,2.5")', 'stringListMin("")', 'stringListSum("a")', "split(Missing)"),
        *('splitUserName("a@b")', 'splitUserName("a")', 'splitSlotName("a")'),
        *(f'{name}("a(.)", "xabac", "<\\\\1>")' for name in ("regexps", "replace", "replaceAll")),
        *('regexps("z", "a", "y")', 'regexpMember("^a", {"b", "ab"})', 'regexpMember("a", {1})'),
        *('stringList_regexpMember("^A", "b;ab", ";", "i")', 'formatTime(20000000, "%Y")'),
        *('anyCompare("<", {1, 5}, 3)', 'allCompare("<", {1, 5}, 3)', 'versionGT("1.10", "1.9")'),
        *('versionLE("2", "1")', 'version_in_range("1.9", "1.2", "1.10")', "debug(Memory)"),
    ],
)
def test_functions_and_corners_agree(text):
    check(text)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text("ab,; \t", max_size=8), st.sampled_from(["", ', ","', ', ",; "', ', " "']))
def test_split_leaves_the_same_empty_fields(text, separators):
    check(f'split("{text}"{separators})')
