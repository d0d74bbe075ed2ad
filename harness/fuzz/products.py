"""Checks random products, and chains of them, against PyTorch. The same seed gives the same programs."""

import random
import sys

from harness.fuzz import campaign
from harness.fuzz.sketch import Sketch

BATCH = 4  # fusions per file
# On both sides of each tile's size, and some that no vector divides.
ROWS = [0, 1, 2, 5, 16, 17, 40, 64, 65, 130, 200]
WIDTHS = [1, 7, 8, 16, 24, 32, 64, 64, 72, 128, 136]
DEPTHS = [0, 9, 16, 24, 64, 64, 72, 128, 200, 320]
HEADS = [8, 16, 20, 32, 64, 64, 80, 128]
LENGTHS = [1, 3, 16, 33, 64, 100, 128, 150, 264]
ARCHS = ["sm_90a", "sm_90a", "sm_90a", "sm_90", "sm_80"]
SETTINGS = {
    "tile_rows": [16, 32, 64, 128, 192, 256],
    "tile_columns": [8, 16, 32, 64, 96, 128, 256],
    "tile_step": [16, 32, 64, 128, 256],
    "tile_parts": [2, 4],
    "tile_slots": [2, 3],
    "tile_teams": [1, 2],
    "cluster": [1, 2],
    "overlap": [3],
}


def left_operand(s: Sketch, dtype: str, rows: str, depth: str) -> str:
    kind = s.random.choice(["plain"] * 4 + ["transposed", "gathered", "computed", "sliced"])
    if kind == "transposed":
        s.tensor("x", dtype, [depth, rows])
        return "x.T"
    if kind == "gathered":
        s.tensor("x", dtype, ["11", depth])
        s.tensor("picks", "i32", [rows], "randint(-11,11)")
        return "x[picks]"
    s.tensor("x", dtype, [rows, f"{depth} + 8" if kind == "sliced" else depth])
    if kind == "computed":
        s.tensor("gain", dtype, [depth])
    return {"plain": "x", "computed": f"(x * gain).to({dtype})", "sliced": "x[:, 8:]"}[kind]


def right_operand(s: Sketch, dtype: str, depth: str, columns: str) -> str:
    kind = s.random.choice(["rows"] * 3 + ["columns"] * 2 + ["bytes"])
    if kind == "bytes":
        s.tensor("w", s.random.choice(["i8", "f8e4m3"]), [columns, depth], "normal(0,3)")
        s.tensor("scales", dtype, s.random.choice([[columns, "1"], []]), "uniform(0.01,0.1)")
        return "(w * scales).T"
    s.tensor("w", dtype, [columns, depth] if kind == "rows" else [depth, columns], "normal(0,0.1)")
    return "w.T" if kind == "rows" else "w"


def consume(s: Sketch, dtype: str, rows: str, columns: str) -> None:
    """Adds outputs that are made from `p`."""
    for number in range(s.random.choice([1, 1, 1, 2])):
        value = "p"
        if s.chance(0.4):
            s.tensor(f"bias{number}", dtype, [columns])
            value = f"({value} + bias{number})"
        if s.chance(0.4):
            value = f"{s.random.choice(['silu', 'relu', 'gelu', 'tanh'])}({value})"
        if s.chance(0.3):
            s.tensor(f"residual{number}", s.random.choice([dtype, "f32"]), [rows, columns])
            value = f"({value} + residual{number})"
        endings = [
            "{}",
            "{}",
            "{}",
            "{}.T",
            "{}.flatten()",
            "{}.sum(0)",
            "{}.sum(1)",
            "{}.square().sum()",
            "{}[1:, 1:]",
        ]
        if min(s.values_of(rows)):
            endings += ["{}.amax(1)", "{}.amin(0)", "{}.logsumexp(1)", "{}.logsumexp(0)", "softmax({}, -1)"]
        if all(n % 2 == 0 for n in s.values_of(columns)):
            endings += [
                "{0}[:, 0::2] * {0}[:, 1::2]",
                "cat([-{0}.chunk(2, 1)[1], {0}.chunk(2, 1)[0] * {0}.chunk(2, 1)[1]], 1)",
            ]
        if min(s.values_of(rows)) and all(n % 2 == 0 for n in s.values_of(columns)):
            endings += [f"{{}}.reshape({rows}, 2, -1).{name}" for name in ("amax(2)", "sum(2)", "sum((0, 2))")]
        ending = s.random.choice(endings)
        s.output("f32" if "sum" in ending else s.random.choice([dtype, "f32"]), ending.format(value))


def write_product(s: Sketch, dtype: str) -> None:
    rows, depth, columns = s.extent("M", ROWS), s.extent("K", DEPTHS), s.extent("N", WIDTHS)
    left, right = left_operand(s, dtype, rows, depth), right_operand(s, dtype, depth, columns)
    s.lines.append(f"p = {left} @ {right}")
    if s.chance(0.2):
        s.tensor("up", dtype, [columns, depth], "normal(0,0.1)")
        s.lines.append(f"p = silu(p) * linear({left}, up)")
    consume(s, dtype, rows, columns)


def write_coded_product(s: Sketch, dtype: str) -> None:
    rows, groups, columns = s.extent("M", ROWS), s.extent("G", [1, 2, 3, 8]), s.extent("N", WIDTHS)
    size = s.random.choice([32, 64, 128])
    s.tensor("x", dtype, [rows, f"{groups} * {size}"])
    s.tensor("packed", "u8", [columns, groups, str(size // 2)], "randint(0,256)")
    s.tensor("scales", s.random.choice([dtype, dtype, "f32"]), [columns, groups, "1"], "uniform(0.002,0.02)")
    zero = s.random.choice(["8", "7", "zeros.to(i32)"])
    if not zero.isdigit():
        s.tensor("zeros", "u8", [columns, groups, "1"], "randint(0,16)")
    halves = s.random.choice(["[packed & 15, packed >> 4]", "[packed >> 4, packed & 15]"])
    codes = s.random.choice([f"stack({halves}, -1).flatten(2)", f"cat({halves}, -1)"])
    s.lines.append(f"p = linear(x, (({codes}.to(i32) - {zero}) * scales).flatten(1).to({dtype}))")
    consume(s, dtype, rows, columns)


def write_byte_product(s: Sketch, dtype: str) -> None:
    rows, depth, columns = s.extent("M", ROWS), s.extent("K", DEPTHS), s.extent("N", WIDTHS)
    stored = s.random.choice(["i8", "f8e4m3", "f8e5m2"])
    # Small whole numbers, whose sums are exact even in the few bits that 8-bit floats are added with.
    s.tensor("x", stored, [rows, depth], "randint(-4,5)")
    s.tensor("w", stored, [columns, depth], "randint(-4,5)")
    s.lines.append("p = x @ w.T * 0.015625")
    consume(s, dtype, rows, columns)


def write_batched_product(s: Sketch, dtype: str) -> None:
    batch, rows = s.extent("B", [1, 2, 3]), s.extent("M", ROWS)
    depth, columns = s.extent("K", DEPTHS), s.extent("N", WIDTHS)
    s.tensor("x", dtype, [rows, batch, depth])
    s.tensor("w", dtype, [batch, depth, columns], "normal(0,0.1)")
    s.tensor("gains", "f32", [batch, rows, "1"])
    ending = s.random.choice(["{}.sum(0)", "({} * gains).sum(0)", "{}.transpose(0, 1).flatten(1)", "relu({}) * gains"])
    s.output("f32", ending.format("(x.transpose(0, 1) @ w)"))


def write_grouped_product(s: Sketch, dtype: str) -> None:
    rows, depth, columns = s.extent("M", ROWS), s.extent("K", DEPTHS), s.extent("N", WIDTHS)
    groups = s.extent("E", [1, 3, 8, 40])
    left = left_operand(s, dtype, rows, depth)
    s.tensor("w", dtype, [groups, columns, depth], "normal(0,0.1)")
    s.tensor("ends", "i32", [groups], f"ascending(0,{rows}+0.9)")
    s.lines.append(f"p = grouped_mm({left}, w.mT, offs=ends)")
    consume(s, dtype, rows, columns)


def write_convolution(s: Sketch, dtype: str) -> None:
    batch, channels, filters = s.extent("B", [1, 2]), s.random.choice([3, 8, 16, 24]), s.extent("F", [5, 8, 40])
    height, width, taps = s.extent("H", [5, 9]), s.extent("W", [6, 16]), s.random.choice([1, 2, 3])
    is_channels_last = s.chance(0.5)
    s.tensor(
        "x", dtype, [batch, height, width, str(channels)] if is_channels_last else [batch, str(channels), height, width]
    )
    s.tensor("w", dtype, [filters, str(channels), str(taps), str(taps)], "normal(0,0.1)")
    options = f"stride={s.random.choice([1, 2])}, padding={s.random.choice([0, 1])}, dilation={s.random.choice([1, 2])}"
    value = f"relu(conv2d({'x.permute(0, 3, 1, 2)' if is_channels_last else 'x'}, w, {options}))"
    s.output(dtype, f"{value}.permute(0, 2, 3, 1)" if is_channels_last else value)


def random_mask(s: Sketch, batch: str, rows: str, walk: str, number: int) -> str:
    kind = s.random.choice(["formula"] * 4 + ["lengths", "starts", "documents", "tensor"])
    if kind == "lengths":
        s.tensor(f"lengths{number}", "i32", [batch, "1", "1", "1"], f"randint(0,{walk}+2)")
        return f"(j < lengths{number})"
    if kind == "starts":
        s.tensor(f"starts{number}", "i64", [rows, "1"], f"ascending(-2,{walk})")
        return f"(starts{number} <= j)"
    if kind == "documents":
        s.tensor(f"of_row{number}", "i32", [rows, "1"], "ascending(0,4)")
        s.tensor(f"of_key{number}", "i32", [walk], "ascending(0,4)")
        return f"(of_row{number} == of_key{number})"
    if kind == "tensor":
        s.tensor(f"allowed{number}", "bool", [rows, walk])
        return f"allowed{number}"
    n = s.random.choice([1, 5, 16, 70])
    forms = ["j <= i", f"j <= i + {walk} - {rows}", f"i - j < {n}", f"abs(i - j) <= {n}", f"j // {n} <= i // {n}"]
    return f"({s.random.choice([*forms, f'j // {n} == i // {n}', f'j < {n}', '(i + j) % 3 != 0', 'j > i'])})"


def change_scores(s: Sketch, dtype: str, heads: str, rows: str, walk: str) -> None:
    if s.chance(0.2):
        s.lines.append("scores = 5 * tanh(scores / 5)")
    if s.chance(0.2):
        s.tensor("slopes", "f32", [heads, "1", "1"], "uniform(0,0.1)")
        s.lines.append("scores = scores - slopes * abs(i - j)")
    if s.chance(0.25):
        s.tensor("bias", s.random.choice([dtype, "f32"]), s.random.choice([[heads, rows, walk], [walk], [rows, walk]]))
        s.lines.append("scores = scores + bias")


def write_chain(s: Sketch, dtype: str) -> None:
    batch, heads, sharers = s.extent("B", [1, 2]), s.random.choice([1, 2]), s.random.choice([1, 1, 2])
    is_long = s.chance(0.1)
    rows, depth = s.extent("T", [130, 200] if is_long else LENGTHS), s.extent("D", HEADS[:4] if is_long else HEADS)
    walk = s.extent("S", [1030, 1152]) if is_long else rows if s.chance(0.5) else s.extent("S", LENGTHS)
    width = depth if s.chance(0.7) else str(s.random.choice(HEADS))
    is_token_major = s.chance(0.5)
    for name, count, length, size in (
        ("q", heads * sharers, rows, depth),
        ("k", heads, walk, depth),
        ("v", heads, walk, width),
    ):
        s.tensor(
            f"{name}0",
            dtype,
            [batch, length, str(count), size] if is_token_major else [batch, str(count), length, size],
        )
        shared = f".repeat_interleave({sharers}, 1)" * (name != "q")
        s.lines.append(f"{name} = {name}0{'.transpose(1, 2)' * is_token_major}{shared}")
    if s.chance(0.15):
        s.tensor("columns", dtype, [batch, str(heads), depth, walk])
        s.lines.append(f"k = columns.mT.repeat_interleave({sharers}, 1)")
    s.lines += [f"i, j = arange({rows})[:, None], arange({walk})", f"scores = q @ k.mT / sqrt({depth})"]
    change_scores(s, dtype, str(heads * sharers), rows, walk)
    masks = [random_mask(s, batch, rows, walk, number) for number in range(s.random.choice([0, 1, 1, 2]))]
    if masks:
        s.lines.append(f"visible = {s.random.choice([' & ', ' & ', ' | ']).join(masks)}")
        spellings = [
            "where(visible, scores, -inf)",
            "scores.masked_fill(~visible, -inf)",
            "scores + where(visible, 0.0, -inf)",
        ]
        s.lines.append(f"scores = {s.random.choice(spellings)}")
    sink = f"cat([scores, full(({batch}, {heads * sharers}, {rows}, 1), 0.5)], -1)"
    # With a sink or no normalisation, a row that is wholly masked gives numbers that can be compared.
    forms = [
        f"softmax({sink}, -1)[..., :-1] @ v",
        "sigmoid(scores) @ v",
        "exp(scores - logsumexp(scores, -1, keepdim=True)) @ v",
    ]
    forms += ["softmax(scores, -1) @ v"] * 3 + ["(v.mT @ softmax(scores, -1).mT).mT", "e @ v / e.sum(-1, keepdim=True)"]
    form = s.random.choice(forms)
    s.lines += ["e = exp(scores - scores.amax(-1, keepdim=True))"] * ("e @" in form) + [f"y = {form}"]
    s.output(dtype, s.random.choice(["y", "y.transpose(1, 2).flatten(2)", "y * 2 + 1"]))
    if s.chance(0.2):
        s.output("f32", "logsumexp(scores, -1)")


WRITERS = [write_product] * 4 + [write_chain] * 6
WRITERS += [write_coded_product, write_byte_product, write_batched_product, write_grouped_product, write_convolution]


def random_fusion(seed: int) -> str:
    s = Sketch(seed)
    writer = s.random.choice(WRITERS)
    writer(s, s.random.choice(["bf16", "bf16", "f16"]))
    # One pass rounds the weights at another scale, and an operand on the edge of a rounding may fall on either side.
    names = [output.partition(":")[0] for output in s.outputs]
    slack = " ".join(f"{name}={0.02 if writer is write_chain else 0.001}" for name in names)
    bound = " where D <= 128" * ("D" in s.launches[0])
    return f"# row-slack: {slack}\n" + s.text().replace(") {\n", f"){bound} {{\n", 1)


def random_file(seeds: range) -> str:
    chooser = random.Random(seeds[0] // BATCH)
    flags = [f"--arch {chooser.choice(ARCHS)}", "--schedule library=1"]
    flags += [
        f"--schedule {name}={chooser.choice(values)}" for name, values in SETTINGS.items() if chooser.random() < 0.25
    ]
    return f"# flags: {' '.join(flags)}\n" + "\n".join(map(random_fusion, seeds))


if __name__ == "__main__":
    sys.exit(campaign.run("products", random_file, BATCH))
