"""Faulty, hostile and oddly saved source files: each gets a clear error, or the result of a clean file."""

import os
import pty
import re
import resource
import subprocess

import pytest

from harness.toolchain import default_fusec

HEADER = "fusion f(x: f32[M, N], k: i32[M, N], v: f32[6], n: i64, s: f32) -> (y: f32) {\n"

BODIES = [
    ("y = x +", "expected an expression, not the end of the line"),
    ("y = x\n + 1", "put it in parentheses"),
    ("y = x\n .sum()", "put it in parentheses"),
    ("y = (x]", "expected an operator, ',' or ')', not ']'"),
    ("y = x && x", "'&' for masks"),
    ("y = !x", "write 'not'"),
    ("y = x * 2.0f", "malformed number"),
    ("y = x * 010", "cannot start with 0"),
    ("y = x * 99999999999999999999", "does not fit in 64 bits"),
    ("y = k * 2 ** 63", "does not fit in 64 bits"),
    ("y = x * 2 ** 200", "too large"),
    ("y = gelu(x, approximate=\u201ctanh\u201d)", "typographic quote"),
    ("y = x \u2013 1", "en dash"),
    ("y = x *\u00a02", "no-break space"),
    ("\u03b1 = x", "not ASCII"),
    ('y = gelu(x, "tanh)', "no closing straight quote"),
    ('"""Doubles."""', "no docstrings"),
    ("// doubles", "a comment starts with '#'"),
    ("if True:\n y = x", "braces"),
    ("while n > 0 { y = x }", "the only loop"),
    ("const A = 1", "belongs at the top level"),
    ("else { y = x }", "follows no 'if'"),
    ("return x", "a fusion does not return"),
    ("x.relu()", "result is not used"),
    ("y = x.shap", "did you mean 'shape'?"),
    ("y = x.sum", "'sum' is a function"),
    ("y = x.to(fp16)", "write f16"),
    ("y = x.to(torch.flaot)", "unknown type or constant"),
    ("y = x.sum(1, keepdim=true)", "write True"),
    ("y = f(x)", "'f' is a fusion"),
    ("y = _moments(x, 0)", "unknown function"),
    ("y += x", "an output has no value until"),
    ("Y = x", "'y' is never assigned, though 'Y' is"),
    ("y = x.max(1)", "take .values or .indices"),
    ("y = x.sum(1, dim=1)", "given 'dim' twice"),
    ("y = sum(dim=1, x)", "cannot follow a keyword"),
    ("y = exp(x, x)", "at most 1 positional argument"),
    ("y = x.transpose(0)", "needs the argument 'dim1'"),
    ("y = x.sum(n)", "must be a constant integer, not the launch-time integer n"),
    ("y = x.sum((0, -2))", "named twice"),
    ("y = x.squeeze()", "needs its 'dim'"),
    ("y = v.reshape(4)", "cannot reshape [6] to [4]"),
    ("y = v.reshape(4, -1)", "do not divide evenly"),
    ("y = x.reshape(-1, -1)", "only one extent can be -1"),
    ("y = v.expand(2, 5)", "6 is not 5"),
    ("y = zeros(-2)", "must not be negative"),
    ("y = x.permute(0)", "needs all 2 dimensions"),
    ("y = v[6]", "out of range"),
    ("y = v[-7]", "out of range"),
    ("y = v[0, 0]", "too many indices"),
    ("y = v[::0]", "step cannot be zero"),
    ("y = v[1.5]", "an index must be"),
    ("y = v[x]", "made of integers"),
    ("y = x[x > 0]", "a shape cannot depend on data"),
    ("y = v[:0].amax()", "needs at least one element"),
    ("y = zeros(N // 0)", "division by zero"),
    ("y = x & 1", "not floats"),
    ("y = k ** -1", "exponent"),
    ("y = (x > 0) - (x < 0)", "cannot be subtracted"),
    ("y = 0 < x < 1", "cannot be chained"),
    ("y = (x > 0) and (x < 1)", "cannot be a tensor"),
    ("y = x if n > 0 else -x", "only between numbers"),
    ("y = where(x, 1, 0)", "must be boolean"),
    ("y = cat(x, x)", "must be a tuple or a list"),
    ("y = cat([x, v])", "rank"),
    ("y = stack([v, v[1:]])", "5 is not 6"),
    ("y = x.split(4, 1)[0]", "is not constant"),
    ("y, z = v.split([2, 3])", "add up to 5"),
    ("y, z = v.chunk(3)", "cannot unpack 3 values into 2 names"),
    ("y = pad(v, (1,))", "pairs of widths"),
    ('y = pad(v, (6, 0), "reflect")', "narrower"),
    ('y = pad(v, (1, 0), "wrap")', '"constant", "reflect", "replicate" or "circular"'),
    ('y = gelu(x, "fast")', 'gelu: approximate must be "none" or "tanh"'),
    ("y = v.unfold(0, 7, 1)", "does not fit"),
    ("y = arange(5, 0)", "cannot get from 5 to 0"),
    ("y = v.topk(7).values", "needs 7 elements"),
    ("y = v @ v[1:]", "6 is not 5"),
    ("y = v[1:].view(f64)", "not a multiple of 2"),
    ("y = dropout(x, 1.5, n, 0)", "from 0 to 1"),
    ("y = rand((N,), s, 0)", "the seed must be"),
    ("y = stack([x for i in range(N)])", "known only at launch"),
]

FILES = [
    ("", "holds no fusion"),
    ("import torch\n", "PyTorch's functions need none"),
    ('import "absent.fus"\n', "cannot find the file 'absent.fus'"),
    ("A = 1\n", "expected 'import', 'const', 'def' or 'fusion'"),
    ("const A = 1\nconst A = 2\n", "defined twice"),
    ("const A = B\nconst B = A\n", "in terms of itself"),
    ("const A = zeros(3)\n", "must be a number, a boolean or a type"),
    ("def g(x: f32) { return x }\n", "no type annotations"),
    ("def g(a=1, b) { return a }\n", "needs a default"),
    ("def g(x) { x = x }\nfusion f(x: f32[N]) -> (y: f32) { y = g(x) }", "must be a tensor or a number, not None"),
    ("def g(x) { return x / N }\nfusion f(x: f32[N]) -> (y: f32) { y = g(x) }", "pass it as an argument"),
    ("fusion f(x: f32[N]) -> (y: f32) {\n y = x\n", "this '{' is never closed"),
    ("fusion f(x: f32[N], x: f32[N]) -> (x) {}", "declared twice"),
    ("fusion f(x: f32[N]) -> (x, x) {}", "listed twice"),
    ("fusion f(x: f32[N]) -> (x: f16) {}", "keeps the parameter's type"),
    ("fusion f(x: f32[N]) -> (y) { y = x }", "needs a type"),
    ("fusion f(x: f32[N]) -> () {}", "at least one output"),
    ("fusion f(x: f32[N]) -> (N: f32) {}", "is a size"),
    ("fusion f(x: f32[N]) -> (y: f32[K]) { y = x }", "unknown name 'K'"),
    ("fusion f(x: f32) -> (x) {}", "host scalar"),
    ("fusion f(x: bf16) -> (y: f32) { y = x }", "write bf16[]"),
    ("fusion f(x: bf61[N]) -> (x) {}", "did you mean 'bf16'?"),
    ("fusion f(x: f32[N / 2]) -> (x) {}", "must be an integer"),
    ("fusion f(x: f32[N]) -> (x) where x > 0 {}", "a condition on sizes"),
    ("const A = 3\nfusion f(x: f32[A]) -> (x) where A % 2 == 0 {}", "A % 2 == 0 does not hold"),
]


def in_fusion(body):
    return f"{HEADER}{body}\n}}\n"


@pytest.fixture
def compile_source(run_fusec, tmp_path):
    """Runs within the time and memory that a refusal is promised."""

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))  # 1 GiB, and the reserved stack

    def run(source, *flags):
        (tmp_path / "model.fus").write_bytes(source if isinstance(source, bytes) else source.encode())
        return run_fusec("model.fus", "-o", "kernel.cu", *flags, cwd=tmp_path, timeout=20, preexec_fn=limit_memory)

    return run


@pytest.fixture
def refusal(compile_source, tmp_path):
    """The first line of the error."""

    def run(source, *flags):
        done = compile_source(source, *flags)
        assert done.returncode == 1, done.stderr
        assert not list(tmp_path.glob("kernel.*"))
        return done.stderr.splitlines()[0]

    return run


@pytest.mark.parametrize(("body", "message"), BODIES)
def test_faulty_statement(refusal, body, message):
    error = refusal(in_fusion(body))
    assert re.match(r"model\.fus:\d+:\d+: error: ", error)
    assert message in error


@pytest.mark.parametrize(("source", "message"), FILES)
def test_faulty_file(refusal, source, message):
    assert message in refusal(source)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-D", "TILES=4"], "no const called 'TILES'; did you mean 'TILE'?"),
        (["-D", "TILE=4 +"], "expected an expression"),
        (["--bind", "m=4"], "did you mean 'M'?"),
        (["--bind", "s=4"], "no fusion has a size or an integer scalar called 's'"),
        (["--bind", "TILE=4"], "set it with -D"),
        (["--bind", "M=-4"], "cannot be negative"),
    ],
)
def test_option_that_does_not_fit_the_program(refusal, flags, message):
    assert message in refusal("const TILE = 8\n" + in_fusion("y = x"), *flags)


CLEAN = "fusion f(x: f32[N]) -> (y: f32) where N % 2 == 0 and\n  N > 0 {\n  # twice\n  y = (x +\n    x)\n}\n"
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte_order_mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace("  ", "\t"),
    "no_final_newline": CLEAN.rstrip(),
    "comments": CLEAN.replace("twice", "\u00d72 \u2212 \u4e8c\u500d \U0001f680").replace("and\n", "and # \u00e9\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_saved_gives_the_same_output(compile_source, tmp_path, form):
    def output(source):
        assert compile_source(source).returncode == 0
        return [path.read_bytes() for path in sorted(tmp_path.glob("kernel.*"))]

    assert output(SAVED[form]) == output(CLEAN)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_errors_ignore_how_the_file_was_saved(compile_source, newline):
    source = in_fusion("y = x\ny = z")
    assert compile_source("\ufeff" + source.replace("\n", newline)).stderr == compile_source(source).stderr


@pytest.mark.parametrize(
    ("encoding", "named"), [("utf-16", "UTF-16"), ("utf-16-le", "UTF-16"), ("utf-32", "UTF-32"), ("latin-1", "0xe9")]
)
def test_wrong_encoding_is_named(refusal, encoding, named):
    error = refusal(CLEAN.replace("twice", "doubl\u00e9").encode(encoding))
    assert named in error
    assert "as UTF-8" in error


def chain_of_defs(count, calls):
    defs = "".join(f"def g{i + 1}(x) {{ return {' + '.join([f'g{i}(x)'] * calls)} }}\n" for i in range(count))
    return "def g0(x) { return x }\n" + defs


TOO_MUCH = {
    "source": ("#" * (5 << 20), "4 MiB"),
    "brackets": (in_fusion("y = " + "(" * 5000 + "x" + ")" * 5000), "nested more than 1000 deep"),
    "blocks": (in_fusion("if True {" * 5000), "nested more than 1000 deep"),
    "prefixes": (in_fusion("y = " + "-" * 100_000 + "x"), "nested too deeply"),
    "one_long_sum": (in_fusion("y = x" + " + 1" * 500_000), "nested more than 2500 deep"),
    "consts": ("".join(f"const A{i} = A{i + 1}\n" for i in range(5000)), "nested more than 2500 deep"),
    "rank": (in_fusion("y = x[" + "None, " * 15 + "]"), "at most 16 dimensions"),
    "inline_depth": (chain_of_defs(300, 1) + in_fusion("y = g300(x)"), "more than 200 deep"),
    "inlined_tensors": (chain_of_defs(60, 2) + in_fusion("y = g60(x)"), "more than 100000 operations"),
    "inlined_numbers": (chain_of_defs(60, 2) + in_fusion("y = g60(0)"), "too large"),
    "loop": (in_fusion("for i in range(10 ** 12) { y = x }"), "at most 100000 times"),
    "loops": (in_fusion("for i in range(9999) { for j in range(9999) { y = x } }"), "too large"),
    "tuple": (in_fusion("t = (1,)\nfor i in range(99) { t += t }"), "at most 100000 items"),
    "pieces": (in_fusion("y = cat([x] * 2000)"), "the limit is 1024"),
    "size_chain": (in_fusion("for i in range(99999) { n = n * N }"), "more than 20000 operations"),
    "scans": (in_fusion("y = x\nfor i in range(9999) { y = cumsum(y, 1) }"), "more than 5000 reductions and scans"),
    "temporaries": (in_fusion("y = x\nfor i in range(2500) { y = y / y.std() }"), "more than 10000 tensors"),
    "memory": (in_fusion("y = x\nfor i in range(4000) { y = gather(y, 1, k) }"), "more than 770 MiB"),
    "fusions": ("".join(f"fusion f{i}(x: f32[]) -> (x) {{}}\n" for i in range(1001)), "at most 1000 fusions"),
}


@pytest.mark.parametrize("limit", TOO_MUCH)
def test_past_a_limit(refusal, limit):
    source, message = TOO_MUCH[limit]
    assert message in refusal(source)


@pytest.mark.parametrize(
    "body",
    [
        "y = x\n" + "y = y * 0.5 + x\n" * 5000,
        "y = x\nfor i in range(5000) { y = y * 0.5 + x }",
        "y = x\nfor i in range(300) { y = y[:, n:-n] }",
    ],
    ids=["statements", "loop", "slices"],
)
def test_long_programs_are_within_the_limits(refusal, body):
    """The fault on the last line is reached, and spares this test the later passes."""
    assert "unknown name 'last'" in refusal(in_fusion(body + "\ny = last"))


def test_too_many_imports(refusal, tmp_path):
    for i in range(300):
        (tmp_path / f"{i}.fus").write_text(f'import "{i + 1}.fus"\n')
    assert "at most 255 files" in refusal('import "0.fus"\n')


def test_import_cycle_through_another_path(refusal, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/other.fus").write_text('import "../model.fus"\n')
    assert "other.fus:1:8: error: import cycle" in refusal('import "folder/other.fus"\n')


def test_a_huge_shape_does_not_reach_a_message(compile_source):
    done = compile_source(in_fusion("for i in range(300) { x = x[n:-n, 1:] }\ny = x.reshape(2, 2) + v"))
    assert "cannot broadcast [2, 2] with [6]" in done.stderr


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(tmp_path, no_color, is_coloured):
    (tmp_path / "model.fus").write_text(in_fusion("y = z"))
    reader, terminal = pty.openpty()
    command = [default_fusec(), "model.fus", "-o", "kernel.cu"]
    subprocess.run(command, cwd=tmp_path, stderr=terminal, env=os.environ | {"NO_COLOR": no_color}, check=False)
    shown = os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    assert b"unknown name 'z'" in shown
    assert (b"\033[" in shown) == is_coloured
