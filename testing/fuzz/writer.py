"""Writes a random kernel whose results are defined: it has no race, overflow, stray access or endless loop.

A thread owns `[b, t, :]` of each tensor. It reads a neighbour's only between two barriers, which the whole block
reaches. Integers stay below 1,024.
"""

import random
import textwrap
from typing import NamedTuple

from support.lockstep import HELPERS

SLOTS = 8
SPREAD_STRIDE = 1 << 19
"""With 4,097 rows or more, an offset into `Spread` needs 64 bits."""
FEATURES = ("in place", "references", "pointers", "twin", "atomics", "barriers", "warps", "exits", "copies", "spread")


class Program(NamedTuple):
    source: str
    rows: int
    threads: int
    features: frozenset


def write(seed):
    return _Writer(random.Random(seed), is_arithmetic=seed % 4 == 1).program()


def _indented(lines):
    return [f"    {line}" for line in lines]


class _Writer:
    def __init__(self, chooser, is_arithmetic):
        self.chooser, self.pick, self.is_arithmetic = chooser, chooser.choice, is_arithmetic
        self.features = frozenset(chooser.sample(FEATURES, chooser.randint(1, 4)))
        self.threads = self.pick((32, 32, 64, 128) if self.features & {"warps", "copies"} else (32, 32, 64, 48))
        self.floats, self.integers = self.pick((3, 4, 8, 8, 16)), self.pick((1, 2, 4, 5))
        self.updated = [
            *["State"] * bool(self.features & {"in place", "barriers"}),
            *["Far"] * ("pointers" in self.features),
            *["State", "Twin"] * ("twin" in self.features),
        ]
        self.counters, self.names, self.count = [], [], 0
        self.is_together = self.are_all_here = True

    def program(self):
        many = (3071, 3073, 4099) if self.threads <= 64 and "spread" not in self.features else (4099,)
        rows = self.pick(many) if self.chooser.random() < (0.4 if self.threads <= 64 else 0.1) else self.pick((1, 6))
        tile = f"(rows, {self.threads}, {SLOTS})"
        types = {"A": "float32", "H": "float16", "Index": "int32", "State": "float32", "Twin": "float32"}
        types.update(Wide="float32", Out="float32")
        parameters = [f'{name}: T.Tensor({tile}, "{dtype}")' for name, dtype in types.items()]
        parameters += [f'Odd: T.Tensor((rows, {self.threads}, 3), "float32")', 'Counts: T.Tensor((16,), "int32")']
        parameters += [f'Spread: T.Tensor((rows, {SPREAD_STRIDE}), "int8")'] * ("spread" in self.features)
        parameters += ["Table: T.Tensor((1,), T.ptr)", "scale: T.int32"]
        grid = self.pick(("rows", "rows", f"T.ceildiv(rows * scale, {1 << 20})"))
        body = [*self.declarations(tile), *self.block(2, self.chooser.randint(2, 6)), *self.results()]
        head = f"def kernel({', '.join(parameters)}):\n    with T.Kernel({grid}, threads={self.threads}) as b:\n"
        source = f'rows = T.dynamic("rows")\n{head}' + textwrap.indent("\n".join(body), " " * 8) + "\n"
        return Program(source, rows, self.threads, self.features)

    def declarations(self, tile):
        lines = {
            "references": f"T.import_source({HELPERS!r})",
            "pointers": f'Far = T.make_tensor(Table[0], {tile}, "float32")',
            "twin": "T.annotate_restrict_buffers(State, Twin)",
            "barriers": f'row = T.alloc_shared(({self.threads},), "float32")',
            "copies": f'tile = T.alloc_shared(({self.threads}, {SLOTS}), "float32")',
        }
        return [
            *(line for feature, line in lines.items() if feature in self.features),
            "t = T.get_thread_binding()",
            'f, g, n = T.alloc_var("float32"), T.alloc_var("float32"), T.alloc_var("int32")',
            f'fs, ns = T.alloc_local(({self.floats},), "float32"), T.alloc_local(({self.integers},), "int32")',
            "f = A[b, t, 0]",
            "g = T.float32(1.5)",
            "n = Index[b, t, 0] & 1023",
            f"for i in T.unroll({self.floats}):",
            '    fs[i] = T.cast(n + i, "float32")',
            f"for i in T.unroll({self.integers}):",
            "    ns[i] = (t + i) & 7",
        ]

    def results(self):
        whole = [f"for i in T.unroll({self.floats}):", "    g = g - fs[i]"]
        whole += [f"for i in T.unroll({self.integers}):", "    n = n ^ ns[i]"]
        if self.chooser.randrange(6) == 0:
            quotient = self.pick(('T.cast(T.cast(b, "int64") % T.cast(t & 3, "int64"), "int32")', "scale // (t & 3)"))
            whole += ["for i in T.serial(3):", "    if i < (t & 3):", f"        n = (n + {quotient}) & 1023"]
        return [*whole, "Out[b, t, 0] = f", "Out[b, t, 1] = g", 'Out[b, t, 2] = T.cast(n, "float32")']

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def index(self, size):
        """Often a loop's counter or near it, which is where a turn can depend on an earlier one."""
        choices = [str(self.chooser.randrange(size)), f"{self.integer(0)} % {size}"]
        for counter, turns in self.counters:
            near = [f"{counter} + {shift}" for shift in range(min(2, size - turns + 1))]
            choices += [*near, *near, f"({counter} * 3) % {size}"]
        return self.pick(choices)

    def element(self, tensors):
        return f"{self.pick(tensors)}[b, t, {self.index(SLOTS)}]"

    def float_place(self):
        return self.pick(("f", "g", f"fs[{self.index(self.floats)}]"))

    def integer_place(self):
        return self.pick(("n", f"ns[{self.index(self.integers)}]"))

    def integer(self, depth):
        if depth <= 0:
            atoms = ["n", "t", "(b & 1023)", f"ns[{self.chooser.randrange(self.integers)}]"]
            return self.pick([*atoms, f"(Index[b, t, {self.chooser.randrange(SLOTS)}] & 1023)"])
        a, b = self.integer(depth - 1), self.pick((self.integer(depth - 1), self.integer_place(), "3"))
        forms = ["(({} + {}) & 1023)", "(({} * {}) & 1023)", "({} ^ {})", "T.min({}, {})"]
        forms += ["T.if_then_else(({1} & 3) != 0, {0} // ({1} & 3), {0})"] * (b != "3")
        return self.pick(forms).format(a, b)

    def load(self):
        choices = [self.element(["A", *self.updated * 2]) for _ in range(3)]
        choices += [f'T.cast({self.element(["H"])}, "float32")']
        choices += [f'T.cast(Spread[b, t + {self.index(SLOTS)}], "float32")'] * ("spread" in self.features)
        # Past the end of its row, were it not for the condition.
        choices += [f"T.if_then_else(n < {SLOTS}, A[b, t, n], g)"]
        return self.pick(choices)

    def number(self, depth):
        if depth <= 0:
            return self.pick([self.load(), self.load(), self.float_place(), *self.names])
        a, b = self.number(depth - 1), self.number(depth - 1)
        forms = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "({} / {})", "T.max({}, {})"]
        forms += ["T.max({0}, T.max({1}, 0 - {1}))", "(T.sqrt(T.abs({})) + {})"]
        forms += [f"T.if_then_else({self.condition()}, {{}}, {{}})"]
        if self.is_arithmetic:
            forms += [f"({{}} * {self.number(0)} {sign} {self.number(0)} * {{}})" for sign in "+-"]
        forms += ['({} + T.call_extern("float32", "peek", ' + self.element(["A"]) + "))"] * (
            "references" in self.features
        )
        return self.pick(forms).format(a, b)

    def condition(self):
        simple = [f"{self.integer(0)} & 3 == 1", f"{self.integer_place()} < 5", f"{self.float_place()} < g"]
        simple += [f"{self.float_place()} > 0.5", f"t < {self.chooser.randrange(1, self.threads)}"]
        joined = f"{self.pick(simple)} {self.pick(('and', 'or'))} {self.pick(simple)}"
        return f"({self.pick([*simple, joined])})"

    def block(self, depth, length):
        outer, self.names = self.names, list(self.names)
        lines = [line for _ in range(length) for line in self.statement(depth)]
        self.names = outer
        return lines

    def nested(self, depth, *, is_together=False, counter=None):
        outer = self.is_together, self.counters
        self.is_together, self.counters = self.is_together and is_together, [*self.counters, *filter(None, [counter])]
        lines = self.block(depth - 1, self.chooser.randint(1, 3))
        self.is_together, self.counters = outer
        return _indented(lines)

    def statement(self, depth):
        kinds = [self.assignment, self.assignment, self.binding, self.store, self.short_branch, self.run_of_stores]
        kinds += [self.assertion, *[self.row_of_quotients] * 4 * self.is_arithmetic]
        kinds += [lambda: self.branch(depth), lambda: self.loop(depth), lambda: self.loop(depth)] * (depth > 0)
        special = {"in place": self.update, "twin": self.update, "pointers": self.update, "atomics": self.atomic}
        special.update(references=self.reference, exits=self.exit)
        if self.is_together and self.are_all_here:
            special.update(barriers=self.exchange, warps=self.warp_op, copies=self.copy)
        kinds += [kind for feature, kind in special.items() if feature in self.features] * 3
        return self.pick(kinds)()

    def assignment(self):
        if self.chooser.randrange(3):
            return [f"{self.float_place()} = {self.number(self.chooser.randint(0, 2))}"]
        return [f"{self.integer_place()} = {self.integer(2)}"]

    def binding(self):
        line = f"{(name := self.fresh('x'))} = {self.number(1)}"
        self.names.append(name)
        return [line]

    def store(self):
        return [f"Out[b, t, 3 + {self.index(SLOTS - 3)}] = {self.number(1)}"]

    def update(self):
        return [f"{self.element(self.updated)} = {self.number(self.chooser.randint(0, 1))}"]

    def assertion(self):
        return [f"T.device_assert({self.integer(0)} < 1024)"]

    def short_branch(self):
        def move():
            fixed = f"fs[{self.chooser.randrange(self.floats)}]"
            value = self.pick(("{}", "{} + f", "{} * g", "{} * f + g")).format(self.pick(["g", fixed, *self.names]))
            return self.pick((f"    f = {value}", f"    {fixed} = {value}", "    n = (n + 1) & 1023"))

        return [f"if {self.condition()}:", move(), move(), *self.pick(([], ["else:", move()]))]

    def run_of_stores(self):
        if self.floats < SLOTS or self.chooser.randrange(3) == 0:
            return ["for w in T.unroll(3):", "    Odd[b, t, w] = fs[w]"]
        target, source = self.pick(["Wide", "Wide", *self.updated]), self.pick(("fs[{}]", "A[b, t, {}]"))
        store = f"{target}[b, t, v * 4 + w] = {source.format('v * 4 + w')}"
        return ["for v in T.unroll(2):", "    for w in T.vectorized(4):", f"        {store}"]

    def row_of_quotients(self):
        name, outer = self.fresh("i"), (self.counters, self.names)
        self.counters, self.names = [*self.counters, (name, self.floats)], list(self.names)
        lines = [
            line for _ in range(self.chooser.randrange(3)) for line in self.pick((self.assignment, self.binding))()
        ]
        dividend = self.pick((f"fs[{name}]", f"fs[{name}]", self.float_place(), self.number(1), "1"))
        divisor = self.pick(("g", "f", "3", self.element(["A"]), self.number(0)))
        lines += [f"fs[{name}] = {dividend} / {divisor}", *self.pick(([], [], self.store()))]
        self.counters, self.names = outer
        return [f"for {name} in T.unroll({self.floats}):", *_indented(lines)]

    def branch(self, depth):
        is_together = self.chooser.randrange(3) == 0
        lines = [
            f"if {'b % 3 != 1' if is_together else self.condition()}:",
            *self.nested(depth, is_together=is_together),
        ]
        return lines + (["else:", *self.nested(depth, is_together=is_together)] if self.chooser.randrange(2) else [])

    def loop(self, depth):
        name, turns = self.fresh("i"), self.chooser.randint(2, 4)
        # A later turn would reach the barriers of this one without the threads that have left.
        has_exits = "exits" in self.features
        match self.pick(("unroll", "unroll", "unroll", "serial", "moving", "while")):
            case "moving":
                body = self.nested(depth, counter=(name, 3))
                return [f"for {name} in T.serial({self.integer_place()} & 3):", *body]
            case "while":
                head = [f'{name} = T.alloc_var("int32")', f"{name} = 0", f"while {name} < 3 and {self.condition()}:"]
                return [*head, f"    {name} = {name} + 1", *self.nested(depth, counter=(name, 4))]
            case kind:
                body = self.nested(depth, is_together=not has_exits, counter=(name, turns))
                return [f"for {name} in T.{kind}({turns}):", *body]

    def exit(self):
        if self.counters and self.chooser.randrange(3):
            return [f"if {self.condition()}:", f"    {self.pick(('break', 'continue'))}"]
        if self.is_together and self.chooser.randrange(2):
            return ["if b % 5 == 3:", "    T.thread_return()"]
        self.are_all_here = False
        return [f"if {self.condition()} and t % 3 == 0:", "    T.thread_return()"]

    def atomic(self):
        choices = [f"T.atomic_add(Counts[{self.index(8)}], {self.integer(0)} & 7)"]
        choices += [f"T.atomic_max(Counts[8 + {self.index(8)}], {self.integer(1)})"]
        if self.updated:
            choices += [f"f = T.atomic_add({self.element(self.updated)}, {self.float_place()}, return_prev=True)"] * 2
        return [self.pick(choices)]

    def reference(self):
        tensors = [self.pick(self.updated or ["Wide"])]
        place = self.pick([f"fs[{self.index(self.floats)}]", "g", self.element(tensors)])
        pointer = f"T.address_of({self.element(tensors)})"
        arguments = (f'"bump", {self.integer_place()}', f'"halve", {place}', f'"swap_with", {pointer}, f')
        # Without a store, it takes the C++ compiler to tell that the tensor is no input.
        return [f"{self.element(tensors)} = g", f'T.call_extern("void", {self.pick(arguments)})']

    def exchange(self):
        other = f"(t + {self.chooser.randrange(1, self.threads)}) % {self.threads}"
        if self.chooser.randrange(3):
            tensor, slot = self.pick(self.updated), self.chooser.randrange(SLOTS)
            mine, theirs = f"{tensor}[b, t, {slot}]", f"{tensor}[b, {other}, {slot}]"
        else:
            mine, theirs = "row[t]", f"row[{other}]"
        barrier = "T.sync_threads()"
        return [f"{mine} = {self.number(1)}", barrier, f"{self.float_place()} = {theirs}", barrier]

    def warp_op(self):
        if self.chooser.randrange(2):
            return [f"{self.float_place()} = T.shfl_xor({self.pick(('f', 'g'))}, {self.pick((1, 4, 16))})"]
        step, score, place = self.fresh("step"), self.fresh("score"), self.fresh("place")
        better = self.pick((f"{score} > f", f"f > {score}"))
        return [
            f"for {step} in T.unroll(5):",
            f"    {score} = T.shfl_xor(f, 16 >> {step})",
            f"    {place} = T.shfl_xor(n, 16 >> {step})",
            f"    if ({better}) | (({score} == f) & ({place} < n)):",
            f"        f = {score}",
            f"        n = {place}",
        ]

    def copy(self):
        tensor, name = self.pick(["A", "A", *(each for each in self.updated if each != "Far")]), self.fresh("x")
        return [
            "T.sync_threads()",
            f"{name} = {self.element(['A', *self.updated])}",
            f"T.async_copy({tensor}[b, :, :], tile)",
            "T.ptx_wait_group(0)",
            "T.sync_threads()",
            f"f = {name} + tile[t, {self.index(SLOTS)}]",
            "T.sync_threads()",
        ]
