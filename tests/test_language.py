"""The language's forms and edge cases. tests/cases/ops_*.fus hold each operation's ordinary use."""

import pytest

HEADER = "fusion f(x: f32[M, N], h: bf16[M, N], k: i64[M], n: i64) -> (y: f32) { "

# Each form must compile to the very same code as the plain one beside it.
SPELLINGS = [
    ("y = torch.sum(x, axis=1, keepdims=True)", "y = sum(x, 1, True)"),
    ("y = F.silu(x) + torch.nn.functional.relu(x)", "y = silu(x) + relu(x)"),
    ("F = N; y = F.silu(x)", "y = silu(x)"),
    ("y = x.to(torch.float16).to(bfloat16).float()", "y = x.to(f16).to(bf16)"),
    ("y = x.to(h.dtype) + x.type_as(h)", "y = x.to(bf16) + x.to(bf16)"),
    ('y = x.masked_fill(x < 0, float("-inf")) * math.pi', "y = where(x < 0, -inf, x) * pi"),
    ("y = x.where(x > 0, 1)", "y = where(x > 0, x, 1)"),
    ("y = x * 1_0.e-1_0 * 0b11 * 0o17 * 0xF_f * .5", "y = x * 1e-9 * 3 * 15 * 255 * 0.5"),
    ("y = x * (-2 ** 2 + 2 ** -1 + -7 // 2 + -7 % 3 + 2 ** 3 ** 2)", "y = x * 506.5"),
    ("y = k + (2 ** 63 - 1) + (1 << 64) // 2.0 ** 62", "y = k + 9223372036854775807 + 4.0"),
    ("y = x.view(*x.shape[:-1], 1, -1 if False else N)", "y = x.view(M, 1, N)"),
    ("y = zeros(x.shape[:1] + (2,) * 2, device=x.device)", "y = zeros(M, 2, 2)"),
    ("*_, last = x.shape; a = b = last; y = x * a * b", "y = x * N * N"),
    ("i = 5; y = stack([x * i for i in range(2, 4)]) * i", "y = stack([x * 2, x * 3]) * 5"),
    ("y = sum(x * a for a, b in zip((2, 3), reversed(range(9))) )", "y = x * 2 + x * 3"),
    ("y = x; for i, w in enumerate([7, 9]) { y *= w + i }", "y = x; y = y * 7; y = y * 10"),
    ("if x.ndim == 1 { y = x } elif h.dtype in (f16, bf16) { y = -x } else { pass }", "y = -x"),
    ("y = max(x, h) + min(0, x) + max(M, N, 3)", "y = maximum(x, h) + minimum(0, x) + maximum(maximum(M, N), 3)"),
    ("y = x.mT.contiguous()", "y = x.permute(dims=(1, 0))"),
    ("y = x.narrow(0, 0, M).t()", "y = x.T"),
    (
        "const = 2; fusion = 3; strided = 4; where = 5; y = x * const * fusion * strided * where",
        "y = x * 2 * 3 * 4 * 5",
    ),
]


@pytest.fixture
def generated(run_fusec, tmp_path):
    def run(source, *flags):
        (tmp_path / "model.fus").write_text(source)
        done = run_fusec("model.fus", "-o", "kernel.cu", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "kernel.cu").read_text()

    return run


@pytest.mark.parametrize(("form", "plain"), SPELLINGS)
def test_spelling(generated, form, plain):
    assert generated(HEADER + form + " }") == generated(HEADER + plain + " }")


def test_a_def_hides_a_builtin_only_from_the_user(generated):
    hiding = "def sigmoid(x) { return -x } def exp(x) { return torch.exp(x) } "
    assert generated(f"{hiding}{HEADER}y = silu(sigmoid(exp(x))) }}") == generated(f"{HEADER}y = silu(-exp(x)) }}")


def test_a_const_is_overridden_and_may_be_used_before_it_is_defined(generated):
    source = HEADER + "y = x.to(T) * B }\nconst B = 2 * A\nconst A = 1\nconst T = f32"
    assert generated(source, "-D", "A=1+2", "-D", "T=f16") == generated(HEADER + "y = x.to(f16) * 6 }")


def test_imports_are_read_once_and_bring_no_fusions(generated, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/twice.fus").write_text('import "two.fus"\ndef twice(x) { return x * TWO }')
    (tmp_path / "lib/two.fus").write_text("const TWO = 2\nfusion other(x: f32[]) -> (x) {}")
    source = f'import "twice.fus"; import "lib/two.fus"; {HEADER}y = x.twice() }}'
    assert generated(source, "-I", "lib") == generated(HEADER + "y = x * 2 }")


def test_a_launch_error_names_the_users_line_and_slice(generated):
    code = generated("fusion f(x: f32[N], w: f32[8], a: i64, b: i64) -> (y: f32) {\n  y = layer_norm(x[a:b], 8, w)\n}")
    assert "model.fus:2: layer_norm: the input has shape [len(a:b)], which does not match [8]" in code


def test_sizes_decided_at_launch(check):
    check("""
# check: M=6 N=10 a=4 b=15
# check: M=6 N=10 a=-1 b=15
# check: M=6 N=10 a=4 b=-1
# refuse: M=6 N=10 a=-1 b=-1
# refuse: M=6 N=10 a=-1 b=7
# refuse: M=6 N=10 a=-4 b=-15
fusion inferred(x: f32[M, N], a: i64, b: i64) -> (y: f32) {
  y = x.T.reshape(a, b)
}

# check: N=9 start=1 stop=8 step=3
# check: N=9 start=7 stop=-20 step=-2
# check: N=9 start=2 stop=9 step=1000000000000
# check: N=0 start=2 stop=0 step=-1
# refuse: N=9 start=1 stop=8 step=0
fusion stepped(x: f32[N], start: i64, stop: i64, step: i64) -> (y: f32, x) {
  y = x[start:stop:step].clone()
  x[start:stop:step] = y + 1
}

# check: N=12 size=6 K=2
# check: N=7 size=6 K=2
# refuse: N=6 size=6 K=2
# refuse: N=13 size=6 K=2
# refuse: N=12 size=6 K=3
fusion unpacked(x: f32[K, N], size: i64) -> (a: f32, b: f32, c: f32) {
  first, c = x.unbind(0)
  a, b = first.split(size)
}

# check: N=8
# check: N=5
# check: N=0
fusion chunks(x: f32[N]) -> (a: f32, b: f32, c: f32, d: f32) {
  a, b, c, d = x.chunk(4)
}

# check: N=12 d=4
# check: N=12 d=0
fusion guarded(x: f32[N], d: i64) -> (y: f32) where d == 0 or N % d == 0 {
  y = x[:N // d if d != 0 else 1]
}

# check: N=7 before=2 after=3
# check: N=7 before=-2 after=3
# check: N=7 before=3 after=-1
# refuse: N=7 before=7 after=0
fusion padded(x: f32[2, N], before: i64, after: i64) -> (a: f32, b: f32, c: f32) {
  a = pad(x, (before, after), "reflect")
  b = pad(x, (before, after), "replicate")
  c = pad(x, (before, after), "circular")
}
""")


def test_indexing_and_ordering(check):
    check("""
# check: A=3 B=4 C=5 K=6
# data: i=randint(-4,4) j=randint(-6,6)
fusion placed(x: f32[A, B, C], i: i32[K], j: i64[2, 1]) -> (apart: f32, adjacent: f32, picked: f32, listed: f32) {
  apart = x[i, :, j]
  adjacent = x[None, :, i, j]
  picked = x[0, :, i]
  listed = x[:, [2, 0]]
}

# check: M=3 N=9
fusion top(x: f32[M, N]) -> (high: f32, high_at: i64, low: f32, low_at: i64) where N >= 9 {
  column = arange(N)
  odd = where(column % 4 == 1, nan, where(column == 3, inf, where(column > 6, -inf, x)))
  high, high_at = odd.topk(9)
  low, low_at = odd.topk(9, largest=False)
}
""")


def test_losses(check):
    check("""
# check: B=3 C=5 T=4
# data: target=randint(0,C) w=uniform(0.5,2)
fusion losses(x: f32[B, C, T], target: i64[B, T], w: f32[C]) -> (a: f32, b: f32, c: f32) {
  a = cross_entropy(x, target, weight=w, ignore_index=1, label_smoothing=0.2)
  b = cross_entropy(x, target, weight=w, reduction="none")
  c = cross_entropy(x[0, :, 0], target[0, 0], reduction="sum")
}
""")
