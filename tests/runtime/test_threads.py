import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import Blobs, fitted_pipeline, same_weights
from threadpoolctl import threadpool_info

import openset
from openset.config.methods import HEADS
from openset.runtime import threads
from openset.runtime.threads import one_thread, side_by_side
from openset.stages.heads.softmax import SoftmaxHead

LARGE = 2**20


@pytest.fixture
def cores(monkeypatch):
    """Sets how many cores the machine seems to have. torch may use four threads."""
    earlier = torch.get_num_threads()
    torch.set_num_threads(4)
    monkeypatch.setattr(threads, "_VALUES_PER_THREAD", 1)
    yield lambda count: monkeypatch.setattr(threads, "usable_cores", lambda: count)
    torch.set_num_threads(earlier)


def limits(*_):
    """This thread's, as torch, OpenMP and MKL report them."""
    found = re.findall(r"(?:get_num|max)_threads\(\) : (\d+)", torch.__config__.parallel_info())
    return set(map(int, found))


def limits_of_a_new_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: torch.get_num_threads() and limits()).result()


def test_a_task_has_one_thread_and_no_other_thread_is_limited(cores):
    cores(4)
    before = limits(), threadpool_info()
    seen = side_by_side(lambda _: (limits(), limits_of_a_new_thread()), range(3), LARGE)
    assert seen == [({1}, before[0])] * 3
    assert (limits(), threadpool_info()) == before


@pytest.mark.parametrize(
    ("count", "size", "expected"), [(3, LARGE, 3), (64, LARGE, 4), (4, 2**26, 2)]
)
def test_tasks_run_at_once_within_the_cores_torchs_limit_and_memory(cores, count, size, expected):
    cores(count)
    together = threading.Barrier(expected, timeout=60)

    def work(item):
        together.wait()
        return item, threading.get_ident()

    items, names = zip(*side_by_side(work, range(12), size), strict=True)
    assert (items, len(set(names))) == (tuple(range(12)), expected)


@pytest.mark.parametrize("count", [1, 4])
def test_a_task_has_the_callers_grad_mode_and_no_autocast(cores, count):
    cores(count)

    def modes(_):
        return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    with torch.no_grad(), torch.autocast("cpu"):
        assert side_by_side(modes, range(2), LARGE) == [(False, False)] * 2
    assert side_by_side(modes, range(2), LARGE) == [(True, False)] * 2


def test_an_error_stops_the_other_tasks(cores):
    cores(2)
    has_begun = threading.Event()

    def work(fails):
        while not fails:
            side_by_side(lambda _: has_begun.set(), [0], LARGE)
        has_begun.wait()
        raise ValueError("first")

    with pytest.raises(ValueError, match="first"):
        side_by_side(work, [True, False], LARGE)
    with one_thread():
        assert side_by_side(abs, [-1], LARGE) == [1]


def test_a_fit_is_the_same_on_any_number_of_cores(cores, monkeypatch):
    for name, value in {"CHUNK": 64, "_PART_VALUES": 1}.items():
        monkeypatch.setattr(f"openset.vectors.geometry.{name}", value)
    fits, examples = [], Blobs().draw([50] * 3)
    for count in (1, 4):
        cores(count)
        fits.append(fitted_pipeline(*examples, calibration={"folds": 2}))
    assert same_weights(*fits)


def test_a_users_head_is_fitted_by_the_callers_thread(cores, monkeypatch):
    fitters = set()

    class Noting(SoftmaxHead):
        def fit(self, embeddings, labels):
            fitters.add(threading.get_ident())
            super().fit(embeddings, labels)

    cores(4)
    monkeypatch.setattr(HEADS, "registered", {})
    openset.register_head("noting", Noting)
    fitted_pipeline(*Blobs().draw([20] * 3), head="noting")
    assert fitters == {threading.get_ident()}
