"""Loops of launch-time length, and scans. Every step shrinks an error in its state, so that results can be compared."""

from collections.abc import Callable

from harness.fuzz.builder import ANY, FLOATS, Builder
from harness.fuzz.steps import DECIDES, MOVES, ROUNDS

LONGEST_UNROLLED = 40  # several longer ones in a program would be too large to compile

AFFINE_STEPS = [
    "h = 0.5 * h + row",
    "h = sigmoid(row) * h * 0.9 - row",
    "h = where(t % 3 == 0, h / 2 - row, 0.75 * h)",
    "h = lerp(h, row, 0.25); c = (c + h) / 2",
    "c = c + row / 8; h = c - h / 4",
    "h = row + t / 64",
]
OTHER_STEPS = [
    "h = sin(h) / 2 + row",
    "h = maximum(h * 0.5, row)",
    "h, c = tanh(c / 2 + row), h / 2",
    "gate = sigmoid(row + h / 2); c = gate * c / 2 + row; h = tanh(c) / 2",
    "for k in range(t % 3) { h = cos(h) / 2 + row * k }",
    "for k in range(2) { h = cos(h) / 2 + row * k }",
    "c = row + 1; c *= cos(h) / 16; h = c.clone()",
]


def step_across_rows(g: Builder, rank: int) -> str:
    """A step in which an element needs others of the state."""
    dim = g.choice([-1, -1, g.randrange(rank)])
    return g.choice([
        f"h = (h + mean(h, {dim}, keepdim=True)) / 4 + row",
        f"h = softmax(h / 2 + row, {dim})",
        f"h = h / 2 + row; c = h - amax(h, {dim}, keepdim=True)",
        f"h = h / 2 + row * mean(row, {dim}, keepdim=True) / 4",
        f"h = h.flip({dim}) / 2 + row",
        f"h = roll(h, 1, {dim}) / 2 + row",
        f"h = h / 2 + cumsum(row, {dim}) / 16",
        f"h = cummax(h, {dim}).values / 2 + row",
        "h = h / 2 + row; h[..., 0] = 1",
        "h = mean(tanh(h[..., None] / 2 + row[..., None] * arange(3)), -1)",
    ])  # fmt: skip


def range_text(g: Builder) -> str:
    """Over some of the positions below `n`."""
    whole = ["range(n)"] * 4 + ["reversed(range(n))", "range(n - 1, -1, -1)"]
    parts = ["range(1, n)", "range(n - 1)", "range(n - 2, -1, -1)", "range(0, n, 2)", "range(n // 2)", "range(-n, 0)"]
    return g.choice([*whole, *parts, f"range({g.scalar(1)}, n, {g.scalar(g.randint(1, 3))})"])


def at_launch(g: Builder, length: str) -> str:
    """The same length, which is no constant even if the signature fixes it."""
    name = g.declare("k", 1000)
    g.draft.scalars[name] = "i32"
    return f"min({length}, {name})"


def recurrence(g: Builder) -> None:
    a = g.pick(FLOATS, 1)
    dim = g.randrange(a.rank)
    shape = a.shape[:dim] + a.shape[dim + 1 :]

    def at(position: str) -> str:
        return f"[{':, ' * dim}{position}]"

    first = f"zeros_like({a}.sum({dim}))" + (f" + {g.like(a, shape)}" if g.chance(0.5) else "")
    step = g.choice(g.choice([AFFINE_STEPS, OTHER_STEPS]))
    step = step_across_rows(g, len(shape)) if shape and g.chance(0.35) else step
    source, positions = f"{a}{at('t')}", range_text(g)
    write, result = g.choice([
        (f"out{at('t')} = h", "out"),
        (f"out{at('t')} = h", "out"),
        (f"out{at('t')} += h + c", "out"),
        (f"out{at('t')} = h + out{at('t - 1')} / 2" if positions != "range(-n, 0)" else "", "out"),
        (f"out{at('n - 1 - t % n')} = c * h", "out"),
        ("kept.append(h + c)", f"stack(kept, {g.randint(0, len(shape))})"),
        ("", g.choice(["h", "h + c"])),
    ])  # fmt: skip
    body = [f"row = {source}", *([step, write] if g.chance(0.8) else [write, step])]
    length = f"{a}.size({dim})" if a.shape[dim] <= LONGEST_UNROLLED else at_launch(g, f"{a}.size({dim})")
    setup = f"n = {length}; h = {first}; c = h * 0; out = {a}.clone(); kept = [{g.choice(['', '', 'c'])}]"
    loop = f"{setup}; for t in {positions} {{ {'; '.join(filter(None, body))} }}"
    if result == "out" and g.chance(0.3):  # both the steps' results and the last state, in one tensor
        result = f"cat([out, h.unsqueeze({dim})], {dim})"
    g.add(ROUNDS, f"{loop}; $ = {result}")


def integer_recurrence(g: Builder) -> None:
    a = g.pick(("int",), 1)
    step = g.choice(["h = (h * 3 + row) % 1001", "h = maximum(h - 1, row)", "h ^= row", "h = where(row > h, 0, h + t)"])
    start = f"h = zeros_like({a}.long().sum(0)); out = {a}.long().clone()"
    g.add(MOVES, f"{start}; for t, row in enumerate({a}) {{ {step}; out[t] = h }}; $ = {g.choice(['out', 'h'])}")


def scan(g: Builder) -> None:
    a = g.pick(ANY, 1)
    dim = g.dim(a)
    if a.kind == "float" and g.chance(0.5):
        g.add(ROUNDS, g.choice([f"logcumsumexp({a}, {dim})", f"cumprod(cos({a} / 16), {dim})"]))
    else:
        g.add(*g.choice([(MOVES, f"cummax({a}, {dim}).values"), (DECIDES, f"cummin({a}, {dim}).indices")]))


WEIGHTS: dict[Callable[[Builder], None], int] = {recurrence: 5, integer_recurrence: 1, scan: 2}
