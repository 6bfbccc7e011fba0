import time

import pytest

from clustermgr.client.submit_file import context


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("$(size$(Process))", ["small", "large"]),
        ("$(none:$(other:a-b=c))", ["a-b=c"] * 2),
        ("$(a b) $(x $HOME {index} {@index}", ["$(a b) $(x $HOME {index} {@index}"] * 2),
        ("$(DOLLAR){@cluster} $(DOLLAR)$(Cluster)", ["${@cluster} $1"] * 2),
        ("$$([$(Process) + 1])", ["$$([0 + 1])", "$$([1 + 1])"]),
        ("$(MY.Tag) $(request_cpus) $(OPSYS) $(SUBMIT_FILE)", ["7 2 LINUX job.sub"] * 2),
        ("$INT($(Process) * 2.6, %02x) $INT(Cluster)", ["00 1", "02 1"]),
        ("$INT(max({3, $(Process) * 9}))", ["3", "9"]),
        ("$CHOICE(Process, a, b) $SUBSTR(size0, -3) $SUBSTR(size0,1,2)", ["a all ma", "b all ma"]),
        ('$EVAL(RequestCpus * 2) $STRING(strcat("a", "b"))', ["4 ab"] * 2),
        ("$EVAL(1.0 / 4) $STRING(2.5) $REAL(2.5)", ["2.500000000000000E-01 2.5 2.5"] * 2),
        ("$INT($(Cluster) * 10 + $(Process)) $INT(Cluster,%05d)", ["10 00001", "11 00001"]),
        ("$CHOICE(Cluster, a, b) $(size$(Cluster)) $EVAL(Cluster + 1)", ["b large 2"] * 2),
        ("$STRING(size0) $SUBSTR(size0,RequestCpus,RequestCpus)", ["small al"] * 2),
        ("$Fp(f) $Fd(f) $Fn(f) $Fx(f) $Fpn(f)", ["/a/b/ b/ c.tar .gz /a/b/c.tar"] * 2),
        ("$Fdd(f) $Fdb(f) $Fpb(f) $Fxb(f) $Fqanx(f)", ["a/b/ b /a/b gz 'c.tar.gz'"] * 2),
        ("$BASENAME(f,.tar.gz) $DIRNAME(f) $Fn(named)", ["c /a/b/ run1"] * 2),
    ],
)
def test_references(dry_run, value, expected):
    result = dry_run(
        "size0 = small\nsize1 = large\n+Tag = 7\nRequestCpus = 2\nf = /a/b/c.tar.gz\n"
        f"named = run$(Cluster).txt\narguments = {value}\nqueue 2"
    )
    assert [" ".join(args) for args in result.column("args")] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = $(x:run_$(Process))", ["run_0", "run_1"]),
        ("x = a\nx = $(X:$(y:b))-$(y:$(x))", ["a-a"] * 2),
        ("x = 2\nx = $INT($(x) + 1)$$(x)", ["3$$(x)"] * 2),
        ("JobId = $(Cluster)_$(Process)\nx = $(JobId)", ["1_0", "1_1"]),
        ("step = 0.1\nrow = 7\nx = $(step)/$(row)/$(ItemIndex)", ["0.1/7/0"] * 2),
        ("x = a/b.txt\nx = $Fn(x)", ["b"] * 2),
        ("x = a/b.txt\nx = $Fnx(x)\nX = $Fn(x).o", ["b.o"] * 2),
        ("y = a/b.txt\nx = $(y)\nx = $Fn(x)\ny = c/d.txt", ["b"] * 2),
        ("x = a/$(Process).txt\nx = $Fn(x)\nx = $INT(x,%03d)", ["000", "001"]),
        ("x = $Fn(x)", ["x"] * 2),
        ("x = $(node:any)", ["any"] * 2),
        ("universe = Parallel\nmachine_count = 2\nx = $(node:any)", ["0"] * 2),
    ],
)
def test_a_name_that_already_has_a_meaning(dry_run, text, expected):
    result = dry_run(f"{text}\narguments = $(x)\nqueue 2")
    assert result.column("args") == [[word] for word in expected]


def test_the_date_is_todays(dry_run):
    before = time.strftime("%Y-%m-%d")
    [[date]] = dry_run("arguments = $(YEAR)-$(MONTH)-$(DAY)\nqueue").column("args")
    assert before <= date <= time.strftime("%Y-%m-%d")


def test_a_random_macro_differs_between_jobs_but_not_within_one(dry_run):
    result = dry_run(
        "seed = $RANDOM_INTEGER(1, 1000000000)\noutput = $(seed)\n"
        "arguments = $(seed) $RANDOM_CHOICE(a,b)\nqueue 80"
    )
    seeds, letters = zip(*result.column("args"), strict=True)
    assert list(seeds) == result.column("output")
    assert len(set(seeds)) > 70
    assert set(letters) == {"a", "b"}


def test_an_expression_with_random_is_drawn_for_each_job(dry_run):
    drawn = dry_run("r = random(1000000000)\narguments = $INT(r)\nqueue 80").column("args")
    assert len({int(number) for [number] in drawn}) > 70


def test_each_job_cluster_of_a_file_works_with_its_own_id(dry_run):
    result = dry_run("priority = -$(Cluster)\nqueue\nexecutable = /bin/true\nqueue")
    assert result.column("priority") == [-1, -2]


def doubling(start):
    return f"m0 = {start}\n" + "".join(f"m{n + 1} = $(m{n})$(m{n})\n" for n in range(60))


def test_what_functions_make_counts_towards_the_limit(dry_run, monkeypatch):
    monkeypatch.setattr(context, "MAX_TOTAL_CHARACTERS", 10**6)
    result = dry_run(doubling("x") + "arguments = $SUBSTR(m14,$(Process))\nqueue 1000")
    assert "$SUBSTR(m14,$(Process)): the jobs expand to more than" in result.error


def test_doubling_nothing_takes_no_time(dry_run):
    assert dry_run(doubling("") + "arguments = $(m60)\nqueue").column("args") == [[]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = $(b)\nb = $(a)\narguments = $(a)", "cycle: a -> b -> a"),
        ("arguments = $(a)\nqueue a from (\n$(a)\nx\n)", "cycle"),
        (doubling("x") + "arguments = $(m60)", "1,000,000 characters"),
        ("a = x\n" + "a = $(a)$(a)\n" * 60, "1,000,000 characters"),
        (doubling("x") + "priority = $(m19)$(Process)\nqueue 99999", "500,000,000"),
        ("".join(f"m{n} = $(m{n + 1})\n" for n in range(999)) + "log = $(m0)", "100 levels"),
        ("arguments = " + "$(" * 999 + ")" * 999, "50 levels"),
        ("queue $(Cluster)", "while a file is read, it has no jobs"),
        ("n = many\narguments = $INT(n)", '$INT(n): "many" is not a number'),
        ("arguments = $INT(1,%s)", "not a format"),
        ("arguments = $INT(1,%999999999d)", "not a format"),
        ("arguments = $CHOICE(Process,a,b)\nqueue 3", "no entry 2"),
        ("arguments = $SUBSTR(a)", "wrong number of arguments"),
    ],
    ids=lambda text: text[-30:],
)
def test_mistakes_and_limits(dry_run, text, cause):
    error = dry_run(f"{text}\nqueue").error
    assert "job.sub, line" in error
    assert cause in error
