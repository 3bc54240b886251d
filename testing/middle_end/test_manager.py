"""Switches, knobs, remarks and undoing; and the plan, which follows what a pass does to a launch."""

from dataclasses import replace

import pytest
from support.compiling import compilation
from support.load_shapes import triples

from tilelang_cutedsl import ir
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.errors import BackendWarning, SetupError
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes import pipeline
from tilelang_cutedsl.passes.base import Knob, Level, optional, required
from tilelang_cutedsl.passes.manager import PassManager
from tilelang_cutedsl.passes.switches import Switches
from tilelang_cutedsl.support.dtypes import I32, I64
from tilelang_cutedsl.target import Target

BLOCKS = Knob("blocks", 2, range(2, 5))
ORDER = Knob("order", "row", ("row", "Column"))
EAGER = Knob("eager", False, (False, True))
MODULE = ir.parse("@kernel\ndef one(): pass\n@kernel\ndef other(): pass")
RELEASED = ("block-packing", "store-pairing", "predication", "early-loads", "two-blocks")


@optional("crowd", knobs=(BLOCKS, ORDER, EAGER), undo_if=lambda built: "it spills" if built.local_bytes else None)
def crowd(kernel, context):
    if kernel.name == "other":
        context.declined("it is the other one")
        context.declined("it is the other one")
        return kernel
    context.applied(f"{context.value(ORDER)!r} {context.value(EAGER)!r} on sm_{context.target.sm}")
    return replace(kernel, min_blocks_per_sm=context.value(BLOCKS))


@required("look")
def look(kernel, context):
    return kernel


def run(*flags, observer=None):
    manager = PassManager(Target("sm_90a"), Switches(flags, [look, crowd]), observer)
    return manager, manager.run([look, crowd], MODULE)


def said(manager, name="crowd"):
    return [(remark.kernel, remark.outcome, remark.message) for remark in manager.remarks if remark.name == name]


def built(name, local_bytes):
    return KernelInfo(name, name, (), 32, 0, local_bytes)


def test_each_run_says_what_it_did_or_why_not():
    seen = []
    manager, module = run(observer=lambda each, module: seen.append((each, module)))
    assert said(manager) == [("one", "applied", "'row' False on sm_90"), ("other", "declined", "it is the other one")]
    assert [outcome for _, outcome, _ in said(manager, "look")] == ["idle", "idle"]
    assert manager.applied == [crowd]
    assert seen == [(look, MODULE), (crowd, module)]
    assert module.kernel("other") is MODULE.kernel("other")


def test_a_change_counts_as_applied_though_the_pass_says_nothing():
    silent = optional("silent")(lambda kernel, context: replace(kernel))
    manager = PassManager(Target("sm_90a"), Switches([], [silent]))
    manager.run([silent], MODULE)
    assert manager.applied == [silent]


@pytest.mark.parametrize("name", ["crowd", "optional", "all"])
def test_an_optional_pass_can_be_switched_off(name):
    manager, module = run(f"--cutedsl-no-{name}")
    assert module is MODULE
    assert said(manager) == [("", "off", "")]
    assert said(manager, "look")[0][1] == "idle"


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("no-look", "`look` is a required pass"),
        ("no-crowds", "did you mean `crowd`"),
        ("no-xyz", "the optional passes are crowd"),
        ("crowd", "the optional passes are crowd"),
        ("crowd.block=3", "the knobs are crowd.blocks, crowd.order"),
    ],
)
def test_a_flag_that_means_nothing_warns_and_changes_nothing(flag, advice):
    with pytest.warns(BackendWarning, match=advice):
        manager, _ = run(f"--cutedsl-{flag}")
    assert manager.remarks == run()[0].remarks


def test_knobs_have_their_own_types_and_the_last_value_wins():
    manager, module = run(
        *(f"--cutedsl-crowd.{each}" for each in ("blocks=3", "blocks=4", "order=column", "eager=TRUE"))
    )
    assert module.kernel("one").min_blocks_per_sm == 4
    assert said(manager)[0][2] == "'Column' True on sm_90"


@pytest.mark.parametrize(
    ("setting", "allowed"), [("blocks=5", "from 2 to 4"), ("blocks=", "from 2 to 4"), ("order=1", "one of row, column")]
)
def test_a_value_that_a_knob_does_not_have_is_refused(setting, allowed):
    with pytest.raises(SetupError, match=allowed):
        run(f"--cutedsl-crowd.{setting}")


def test_a_pass_is_undone_once_and_only_for_a_kernel_that_it_changed():
    manager, _ = run()
    assert not manager.undo_what_did_not_fit([built("one", 0), built("other", 8)])
    assert manager.undo_what_did_not_fit([built("one", 8)])
    assert manager.run([look, crowd], MODULE) is MODULE
    assert (said(manager), manager.applied) == ([("one", "undone", "it spills")], [])
    assert not manager.undo_what_did_not_fit([built("one", 8)])


def test_facts_last_until_the_kernel_or_its_launches_change():
    manager, changed = run()
    facts = manager.facts(MODULE.kernel("one"), MODULE)
    assert manager.facts(MODULE.kernel("one"), MODULE) is facts
    later = manager.facts(changed.kernel("one"), changed)
    assert later is not facts
    assert manager.facts(changed.kernel("one"), replace(changed, host=ir.Host("main"))) is not later


@pytest.mark.parametrize("name", [*RELEASED, "optional"])
def test_the_released_flags_switch_off_their_pass_alone(name):
    manager = pipeline.manager_for(CompileOptions.create("sm_90a", None, ["-O3", f"--cutedsl-no-{name}"]))
    manager.run(pipeline.AFTER_LOWERING, MODULE)
    off = [remark.name for remark in manager.remarks if remark.outcome == "off"]
    assert off == ([name] if name in RELEASED else [each.name for each in pipeline.OPTIMIZE])


def test_passes_have_names_of_their_own_and_stand_in_the_right_list():
    assert len({each.name for each in pipeline.PASSES}) == len(pipeline.PASSES)
    assert all(each.is_optional for each in (*pipeline.RETILE, *pipeline.OPTIMIZE))
    assert not any(each.is_optional for each in (*pipeline.LEGALIZE, *pipeline.FINISH))
    assert [each for each in pipeline.PASSES if each.level is Level.TILE] == [*pipeline.TILE, *pipeline.RETILE]


def test_the_plan_follows_a_modules_pass(monkeypatch):
    @required("relaunch", Level.MODULE)
    def relaunch(module, context):
        name = module.kernels[0].name
        module = module.with_parameter(name, ir.Param(ir.Var(I64, "extra")), lambda _: ir.Const(I64, 77))
        return module.with_launches(
            name, lambda old: replace(old, grid=(ir.Const(I32, 9), *old.grid[1:]), dependent=True)
        )

    def launch_of(compiled):
        (entry,) = compiled.plan["kernels"]
        ((_, _, grid, _, _, values),) = (each for each in compiled.plan["body"] if each[0] == "launch")
        return grid[0], values[2:], entry["param_sizes"], entry["dependent"]

    assert launch_of(compilation(triples)) == (1, [], [8, 8], False)
    monkeypatch.setattr(pipeline, "OPTIMIZE", (relaunch, *pipeline.OPTIMIZE))
    changed = compilation(triples)
    assert launch_of(changed) == (9, [77], [8, 8, 8], True)
    assert "extra" in changed.source
