import pytest

from clustermgr.web import tables
from tests.pages.reading import link, listed, words

RUN_SECONDS = [5, None, 0.1, 5, None, 5, 9, None, None, 0.1]


@pytest.fixture
def cluster(pool, monkeypatch):
    monkeypatch.setattr(tables, "PAGE_SIZE", 3)
    cluster = pool.submit(count=len(RUN_SECONDS))
    for index, seconds in enumerate(RUN_SECONDS):
        cluster.jobs.filter(index=index).update(run_seconds=seconds)
    return cluster


def numbers(response):
    return [int(job.partition(".")[2]) for job in listed(response)]


@pytest.mark.parametrize(
    ("sort", "expected"),
    [
        ("", [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]),
        ("id", [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]),
        ("run", [2, 9, 0, 3, 5, 6, 1, 4, 7, 8]),
        ("-run", [6, 5, 3, 0, 9, 2, 8, 7, 4, 1]),
    ],
)
def test_paging_either_way_meets_each_row_once_with_empty_values_last(
    alice, cluster, sort, expected
):
    response = alice.get(f"/cluster?sort={sort}")
    pages = [numbers(response)]
    while url := link(response, "next"):
        pages.append(numbers(response := alice.get(url)))
    assert [number for page in pages for number in page] == expected
    back = [pages[-1]]
    while url := link(response, "prev"):
        back.insert(0, numbers(response := alice.get(url)))
    assert back == pages


def test_a_sort_of_too_many_rows_takes_the_newest_and_says_so(alice, cluster, monkeypatch):
    monkeypatch.setattr(tables, "SORTED_ROWS", 4)
    response = alice.get("/cluster?sort=-run")
    assert numbers(response) == [6, 9, 8]
    assert "Sorted within the first 4 that match" in words(response)


def test_a_pages_query_string_means_the_same_to_the_api(pool, alice, work):
    other = pool.submit_job(name="Other", owner=pool.user("bob"), tags=["Night"], hold=True)
    for query, expected in {
        "states=running, failed": [work.running, work.failed],
        "status=held&status=idle": [other, work.waiting],
        "final_status=FAILED&exit_code=3": [work.failed],
        "owner=bob": [other],
        "name=oth&queue=root": [other],
        "queue=fault": [],
        "tags=night,day&types=batch": [other],
        f"ids={work.running},{other}": [other, work.running],
        f"cluster={10**30}": [],
    }.items():
        ids = [str(job) for job in expected]
        assert listed(alice.get(f"/cluster?{query}")) == ids
        from_api = alice.get(f"/api/v1/applications/?{query}").json()["results"]
        assert sorted(job["id"] for job in from_api) == sorted(ids)
