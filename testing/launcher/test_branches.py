"""In a graph, a self-contained call follows only the calls that it shares written memory with."""

import ctypes
import itertools
import random
from dataclasses import replace

import pytest
import torch
from launcher import programs as P

from tilelang_cutedsl.errors import LaunchError
from tilelang_cutedsl.runtime import Kernel

STREAM, MOST_PASSED, INVALID_VALUE = 5, 4, 1


@pytest.fixture
def contained(build, driver):
    driver.capture(STREAM)

    def make(program, **options):
        artifact = build(program, **options).artifact
        return Kernel(replace(artifact, plan={**artifact.plan, "self_contained": True}))

    return make


def rows(count):
    return [torch.zeros(4, 256) for _ in range(count)]


def followed(driver):
    """For each launch and each piece of other work so far: the earlier ones that it comes after, by their places."""
    ancestors, places = {}, {}
    for event in (each for each in driver.events() if hasattr(each, "node")):
        ancestors[event.node] = set(event.after).union(*(ancestors[node] for node in event.after))
        if event.call != "empty":
            places[event.node] = len(places)
    return [{places[earlier] for earlier in ancestors[node] if earlier in places} for node in places]


@pytest.mark.parametrize(
    ("second", "follows"),
    [((2, 3), False), ((0, 2), False), ((1, 2), True), ((2, 0), True), ((2, 1), True)],
    ids=["apart", "reads the same", "reads a result", "overwrites an input", "overwrites a result"],
)
def test_two_calls(contained, driver, second, follows):
    kernel, tensors = contained(P.affine), rows(4)
    driver.c.capture_other_work()
    kernel(*tensors[:2])
    kernel(*(tensors[place] for place in second))
    driver.c.capture_other_work()
    assert followed(driver) == [set(), {0}, {0, 1} if follows else {0}, {0, 1, 2}]


def test_views_of_one_storage_conflict(contained, driver):
    kernel, (x,), whole = contained(P.affine), rows(1), torch.zeros(8, 256)
    kernel(x, whole[:4])
    kernel(x, whole[4:])
    assert followed(driver) == [set(), {0}]


def test_other_work_waits_for_a_passed_call_through_a_node_that_is_no_kernel(contained, driver):
    kernel, (a, b, c, d) = contained(P.affine), rows(4)
    kernel(a, b)
    kernel(c, d)
    driver.c.capture_other_work()
    first, second, empty, other = (each for each in driver.events() if hasattr(each, "node"))
    assert (empty.call, empty.after, other.after) == ("empty", [first.node], [empty.node, second.node])


@pytest.mark.parametrize("seed", range(20))
def test_random_calls_keep_every_order_that_matters(contained, build, driver, seed):
    kernel, unmarked, tensors, draw = contained(P.affine), build(P.affine), rows(12), random.Random(seed)
    steps = []
    for _ in range(60):
        read, written = draw.sample(range(len(tensors)), 2)
        step = draw.choices([kernel, unmarked, lambda *_: driver.c.capture_other_work()], [20, 1, 1])[0]
        step(tensors[read], tensors[written])
        steps.append((read, written) if step is kernel else None)
    driver.c.capture_other_work()
    earlier, passed = followed(driver), 0
    for (i, first), (j, second) in itertools.combinations(enumerate([*steps, None]), 2):
        is_free = first and second and first[1] not in second and second[1] != first[0] and j - i <= MOST_PASSED
        assert is_free or i in earlier[j]
        passed += i not in earlier[j]
    assert passed > 20


def test_a_new_capture_forgets_the_last(contained, driver):
    kernel, (a, b, c, d) = contained(P.affine), rows(4)
    kernel(a, b)
    ctypes.c_uint64.in_dll(driver.c, "capture_id").value += 1
    kernel(c, d)
    assert followed(driver) == [set(), {0}]


def test_a_program_of_several_kernels_stays_in_order(contained, driver):
    kernel, (a, b), x = contained(P.affine), rows(2), torch.zeros(10)
    kernel(a, b)
    y = contained(P.through_workspace, out_idx=[1])(x)
    contained(P.pointers)(y, x, 10)
    assert followed(driver) == [set(), set(), {1}, {1, 2}]


def test_cooperative_grids_take_turns(contained, driver):
    kernel, tensors = contained(P.cooperative), [torch.zeros(4, dtype=torch.int32) for _ in range(4)]
    kernel(*tensors[:2])
    kernel(*tensors[2:])
    assert followed(driver) == [set(), {0}]


@pytest.mark.parametrize("kind", ["an address", "host memory"])
def test_memory_that_is_not_known_holds_everything(contained, driver, kind):
    kernel, (a, b, c, d), x, y = contained(P.affine), rows(4), torch.zeros(32), torch.zeros(32)
    kernel(a, b)
    if kind == "an address":
        contained(P.pointers)(x.data_ptr(), y, 32)
    else:
        contained(P.host_mapped)(driver.place(x, "cpu", pinned=True), y)
    kernel(c, d)
    assert followed(driver) == [set(), {0}, {0, 1}]


@pytest.mark.parametrize("call", ["cuStreamGetCaptureInfo_v3", "cuStreamUpdateCaptureDependencies_v2"])
def test_where_the_driver_declines_calls_stay_in_line(contained, driver, call):
    kernel, (a, b, c, d) = contained(P.affine), rows(4)
    driver.fail(call, INVALID_VALUE)
    kernel(a, b)
    kernel(c, d)
    assert followed(driver) == [set(), {0}]


def test_work_after_a_failed_launch_follows_what_came_before(contained, driver):
    kernel, (a, b, c, d) = contained(P.affine), rows(4)
    kernel(a, b)
    driver.fail("cuLaunchKernelEx", INVALID_VALUE)
    with pytest.raises(LaunchError):
        kernel(c, d)
    driver.c.capture_other_work()
    assert followed(driver) == [set(), {0}]
