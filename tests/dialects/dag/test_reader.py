from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clustermgr.core.errors import BadInput
from clustermgr.dialects.dag import reader
from clustermgr.dialects.dag.graph import Script, in_order


@pytest.fixture
def read(tmp_path):
    def run(text, **others):
        for name, content in {"flow": text, **others}.items():
            path = Path(tmp_path, f"{name.replace('__', '/')}.dag")
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode())
        return reader.read("flow.dag", str(tmp_path))

    return run


def edges(graph):
    names = [node.name for node in graph.nodes]
    return {f"{names[a]}>{names[b]}" for above, below in graph.links for a in above for b in below}


def test_commands_ignore_case_and_order_and_how_the_file_was_saved(read, tmp_path):
    graph, warnings = read(
        "\ufeff# a comment\r\nparent A child B \\\r\n C\r\nRetry ALL_NODES 2 unless-exit 9\r\n\r\n"
        '\tjob A a.sub dir "my folder" noop\r\nJOB B b.sub DONE\r\nNODE C c.sub\r\nRETRY C 5\r\n'
        'VARS A x = "say \\"hi\\" \\\\" +Y="1"\r\nVARS A APPEND z="2"\r\nPRIORITY B -3\r\n'
        "SCRIPT DEFER 4 60 DEBUG o ALL POST A check $RETURN\r\nFINAL F f.sub"
    )
    a, b, c, final = graph.nodes
    assert (edges(graph), warnings, graph.final) == ({"A>B", "A>C"}, [], 3)
    assert (a.folder, a.noop, b.done, b.priority) == (f"{tmp_path}/my folder", True, True, -3)
    assert [(n.retries, n.unless_exit) for n in (a, c, final)] == [(2, 9), (5, None), (0, None)]
    assert (a.macros, a.overrides) == ({"x": 'say "hi" \\', "+Y": "1"}, {"z": "2"})
    assert a.post == Script(["check", "$RETURN"], (4, 60), ("o", "ALL"))


def test_a_splice_joins_by_its_first_and_last_nodes_and_keeps_its_names_apart(read, tmp_path):
    graph, _ = read(
        "JOB A a\nSPLICE S in.dag DIR sub\nINCLUDE more.dag\nPARENT A CHILD S\nPARENT S CHILD Z\n"
        "RETRY ALL_NODES 1\nMAXJOBS S+c 4",
        more="JOB Z z",
        sub__in="JOB A a\nJOB B b\nJOB C c\nPARENT A CHILD B\nCATEGORY A c\nCATEGORY B +all",
    )
    assert edges(graph) == {"A>S+A", "A>S+C", "S+A>S+B", "S+B>Z", "S+C>Z"}
    assert [node.retries for node in graph.nodes] == [1, 0, 0, 0, 1]
    assert [node.category for node in graph.nodes[1:3]] == ["S+c", "+all"]
    assert (graph.nodes[1].folder, graph.max_jobs) == (f"{tmp_path}/sub", {"S+c": 4})


def test_descriptions_may_be_in_the_file(read):
    graph, _ = read(
        "JOB A {\n shell = a\n} NOOP\nJOB B shared\n"
        "SUBMIT-DESCRIPTION shared @=end\nshell = b\n@end"
    )
    assert [graph.descriptions[node.file].strip() for node in graph.nodes] == [
        "shell = a",
        "shell = b",
    ]
    assert [(node.is_inline, node.noop) for node in graph.nodes] == [(True, True), (True, False)]


def test_what_is_not_honoured_gets_one_warning(read):
    _, warnings = read("JOB A a\nDOT a.dot\nDOT b.dot\nSCRIPT HOLD A tell")
    assert [warning.split(" is not honoured")[0] for warning in warnings] == [
        *("flow.dag, line 2: DOT", "flow.dag, line 4: SCRIPT HOLD")
    ]


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ("PARENT A CHILD B\nPARENT B CHILD A", "line 4: this closes a cycle: B -> A -> B"),
        ("PARENT A B CHILD B", "line 3: this closes a cycle: B -> B"),
        (
            "JOB Align a\nPARENT A CHILD Allign",
            'line 4: there is no node "Allign". Did you mean Align?',
        ),
        ("JOB A again", "line 3: the name A is given twice"),
        ("JOB a+b c", "cannot name a node"),
        ("JOB C", "line 3: write JOB NAME FILE"),
        ("JOB C c # note", 'not "#"'),
        ("JOB C {\nshell = true", "line 3: what starts here has no closing } line"),
        ("PARNET A CHILD B", "Did you mean PARENT?"),
        ("PARENT A B", "write PARENT NODE... CHILD"),
        ("VARS A x=1", 'not of the form NAME="VALUE"'),
        ("RETRY A many", "not a whole number"),
        ("SERVICE S s.sub", "SERVICE is not supported"),
        ("FINAL F f\nPARENT A CHILD F", "F is the FINAL node"),
        ("FINAL F f\nFINAL G g", "one FINAL node"),
        ("INCLUDE absent.dag", "line 3: Cannot read"),
        ("SPLICE S flow.dag", "more than 20 levels deep"),
    ],
)
def test_a_mistake_is_refused_with_its_file_and_line(read, lines, error):
    with pytest.raises(BadInput, match=r"^flow\.dag, line") as raised:
        read(f"JOB A a\nJOB B b\n{lines}")
    assert error in str(raised.value)


def test_files_that_double_at_each_level_are_refused(read, monkeypatch):
    monkeypatch.setattr(reader, "MAX_STEPS", 10_000)
    levels = {f"l{n}": f"INCLUDE l{n + 1}.dag\n" * 9 for n in range(15)}
    with pytest.raises(BadInput, match="past the limit of 10,000 lines"):
        read("INCLUDE l0.dag", l15="", **levels)


WORDS = """
    JOB FINAL SUBDAG EXTERNAL SPLICE INCLUDE PARENT CHILD VARS APPEND RETRY UNLESS-EXIT SCRIPT
    PRE POST DEFER DEBUG PRE_SKIP PRIORITY CATEGORY MAXJOBS ABORT-DAG-ON RETURN DONE NOOP DIR
    ALL_NODES SUBMIT-DESCRIPTION A B C S S+A flow.dag in.dag { } @=x @x x="1" " "" \\ # 0 1 -1 é
    ²
"""
LINES = st.lists(st.sampled_from(WORDS.split()), max_size=6).map(" ".join) | st.sampled_from(
    ["PARENT A CHILD B", "PARENT B CHILD S", "PARENT S CHILD A", "SPLICE S in.dag", "FINAL C c"]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dags")
    (folder / "in.dag").write_text("JOB A a")
    return folder


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(LINES, max_size=4))
def test_any_text_is_refused_at_a_line_or_is_a_graph_that_can_run(folder, lines):
    (folder / "flow.dag").write_text("\n".join(["JOB A a", "JOB B b", *lines]))
    try:
        graph, _ = reader.read("flow.dag", str(folder))
    except BadInput as error:
        assert ".dag, line " in str(error)  # noqa: PT017
    else:
        assert sorted(in_order(graph)) == list(range(len(graph.nodes)))
