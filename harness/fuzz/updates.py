"""The statements that update a tensor. Each works on a clone, which an input may then take as its new value."""

from collections.abc import Callable

from harness.fuzz.builder import NUMBERS, Builder, Value
from harness.fuzz.draft import Unsuitable
from harness.fuzz.steps import MOVES, ROUNDS, indices, subscript


def pick_target(g: Builder) -> Value:
    """Mostly an input, since only an update of one can happen in place."""
    inputs = [value for value in g.values if value.name[0] == "x" and value.rank and value.kind != "bool"]
    return g.choice(inputs) if inputs and g.chance(0.7) else g.pick(NUMBERS, 1)


def view_suffix(g: Builder, a: Value) -> str:
    """One step that gives a view whatever the strides are."""
    dim = g.randrange(a.rank)
    start = g.randint(0, a.shape[dim] // 2)
    return g.choice([
        f".transpose({dim}, {g.dim(a)})",
        f".permute({g.sample(range(a.rank), a.rank)})",
        f".unsqueeze({dim})",
        f".unflatten({dim}, (-1, {g.choice([1, 2, 2, 4])}))",
        f".chunk(2, {dim})[{g.randint(0, 1)}]",
        f".narrow({dim}, {start}, {g.randint(0, a.shape[dim] - start)})",
        f"[{':, ' * dim}{start}:{g.choice(['', '-1'])}:{g.randint(1, 3)}]",
        f"[{':, ' * dim}{g.choice(['0', '-1', 'tensor(0)'])}]" if a.rank > 1 else ".detach()",
    ])  # fmt: skip


def random_view(g: Builder, a: Value) -> Value:
    """A view of a contiguous tensor like `a`. Its name is the text that follows that tensor's."""
    view = Value(
        g.choice(["[...]", "[...]", ".view(-1)", ".flatten()", f".reshape(-1, {a}.size(-1))"]), [], a.dtype, a.is_exact
    )
    for steps_left in range(g.randint(0, 3), -1, -1):
        g.simulation.execute(f"probe = {a}.contiguous(){view}")
        view.shape = list(g.simulation.clean["probe"].shape)
        view.name += view_suffix(g, view) if steps_left else ""
    return view


def write_text(g: Builder, view: Value) -> str:
    """Statements that change `w`, and keep exact values exact."""
    dim = g.randrange(view.rank)

    def rows(limit: int) -> str:
        return f"w[{':, ' * dim}{indices(g, [g.randint(1, limit)], str(view.shape[dim]))}]"

    choices = [
        lambda: g.choice(["w *= -1", "w.neg_()", "w.clamp_(max=0)", "w.abs_().mul_(2)", "w.zero_()", "blend_into(w)"]),
        lambda: f"w.copy_(w.flip({dim}))",
        lambda: "w[w == w.flip(-1)] = 3" if view.is_exact else "w.fill_(3)",
        lambda: f"w[{subscript(g, view)}] *= 2",
        lambda: f"low, high = w.chunk(2, {dim}); for part, by in zip((low, high), (2, -1)) {{ part *= by }}",
        lambda: f"{rows(9)} *= -2",
        lambda: f"{rows(9)} = 5",
        lambda: f"w.index_copy_({dim}, arange(w.size({dim})).flip(0) - 1, w.abs())",
        lambda: f"w.index_add_({dim}, arange(w.size({dim})).flip(0) * 2 - 1, w.clone())",
    ]
    return g.choice(choices)()


def update_views(g: Builder) -> None:
    a = pick_target(g)
    lines = [f"$ = {a}.contiguous().clone()", f"earlier = ${random_view(g, a)}"]
    for view in [random_view(g, a) for _ in range(g.randint(1, 2))]:
        lines += [f"w = ${view}", write_text(g, view)]
    g.add(MOVES, "; ".join(lines + ["$ = earlier"] * g.chance(0.3)))


def update_repeated_rows(g: Builder) -> None:
    """The writers of a row agree, since each computes the same from the old one."""
    a = pick_target(g)
    dim = g.choice([0, g.randrange(a.rank)])
    shape = g.choice([[g.randint(1, 9)], [g.randint(1, 9)], [g.extent()], [1100], [3, 2]])
    rows = f"[{':, ' * dim}{indices(g, shape, f'{a}.size({dim})')}]"
    old = g.add(MOVES, f"{a}{rows}")
    changes = [f"-{old}", f"{old} * 2"] + [f"{old}.flip(-1)", f"-{old}.amax(-1, keepdim=True)"] * (dim < a.rank - 1)
    g.add(MOVES, f"$ = {a}.clone(); ${rows} = {g.choice(changes)}")
    if g.chance(0.5):
        g.add(MOVES, g.choice([f"{old}.abs()", f"{old}.amin(-1)"]))


def assign_slice(g: Builder) -> None:
    a = g.pick(NUMBERS, 1)
    index = subscript(g, a)
    old = g.add(MOVES, f"{a}[{index}]")
    new = g.choice(["0", f"-{old}", str(g.like(a, old.shape))])
    g.add(MOVES, f"$ = {a}.clone(); $[{index}] = {new}")


def assign_slices(g: Builder) -> None:
    """Several assignments to an input, which it can then take in place. They often are disjoint, or nearly fill it."""
    a = g.choice([value for value in g.values if value.name[0] == "x"])
    if not a.rank or a.kind == "bool":
        raise Unsuitable("no slices")
    dim = g.randrange(a.rank)
    half, edge = a.shape[dim] // 2, g.randint(0, a.shape[dim])
    pieces = g.choice([
        [f":{half}", f"{half}:{2 * half}"], ["0::2", "1::2"], ["0::3", "1::3", "2::3"], [f":{edge}", f"{edge}:"],
        ["0", "1", "2"], ["1:-1", "0", "-1"], ["1:", ":-1"], ["1:-1"],
    ])  # fmt: skip
    pieces = g.sample(pieces, len(pieces)) if g.chance(0.3) else pieces
    margins = [g.choice(["", "", "", ", ..., 1:", ", ..., :-1"]) if dim < a.rank - 1 else "" for _ in pieces]
    margins = margins if g.chance(0.5) else margins[:1] * len(pieces)
    indices = [":, " * dim + piece + margin for piece, margin in zip(pieces, margins, strict=True)]

    def source(index: str) -> str:
        old = f"{g.choice([a.name, '$'])}[{index if g.chance(0.6) else g.choice(indices)}]"
        return g.choice([f"-{old}", f"-{old}", f"{old}.abs()", f"{old}.flip(-1)", f"{old}.amax(-1, keepdim=True)", "1"])

    g.add(MOVES, "; ".join([f"$ = {a}.clone()", *(f"$[{index}] = {source(index)}" for index in indices)]))


def scatter(g: Builder) -> None:
    a = g.pick(NUMBERS, 1)
    dim, shape = g.randrange(a.rank), list(a.shape)
    shape[dim] = g.randint(1, 9)
    source = g.like(a, shape)
    if g.chance(0.4):
        g.add(ROUNDS, f"index_add({a}, {dim}, {indices(g, [shape[dim]], f'{a}.size({dim})')}, {source})")
        return
    distinct = f"arange({source}.size({dim})).flip(0) * {g.randint(1, 3)} + {g.scalar(g.randint(0, 3))}"
    copy, assign = (
        f"index_copy({a}, {dim}, {distinct} - 1, {source})",
        f"$ = {a}.clone(); $[{':, ' * dim}{distinct}] = {source}",
    )
    g.add(MOVES, g.choice([copy, assign]))


def loop(g: Builder) -> None:
    a = g.pick(NUMBERS, 1)
    body = f"if i % 2 == 0 {{ $ += roll({a}, i + 1, {g.dim(a)}) }} else {{ $ = maximum($, {a} * i) }}"
    g.add(ROUNDS, f"$ = {a}.clone(); for i in range({g.randint(0, 3)}) {{ {body} }}")


WEIGHTS: dict[Callable[[Builder], None], int] = {
    assign_slice: 3, assign_slices: 4, update_views: 7, update_repeated_rows: 4, scatter: 2, loop: 1,
}  # fmt: skip
