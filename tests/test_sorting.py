"""Sorts, selections and scatters: exact bits, the worst data, any order of threads, and what they cost."""

import json
import math
import os
import re
import subprocess

import fusec
import pytest
import torch

from harness.fuzz.sorting import BATCH, random_file
from harness.memory import bits
from harness.toolchain import default_fusec

PROGRAM = """
fusion rising(x: f32[M, N]) -> (values: f32, order: i64) { values, order = sort(x) }
fusion falling(x: bf16[M, N]) -> (values: bf16, order: i32) { values, order = sort(x, descending=True) }
fusion wide(x: i64[N]) -> (values: i64, order: i64) { values, order = sort(x) }
fusion largest(x: f32[M, N], k: i64) -> (values: f32, order: i64) { values, order = topk(x, k) }
fusion smallest(x: f32[M, 20000]) -> (values: f32, order: i64) { values, order = topk(x, 40, largest=False) }
fusion add_rows(x: f32[V, 4], ids: i64[E], rows: f32[E, 4]) -> (y: f32) { y = index_add(x, 0, ids, rows) }
fusion add_in_place(x: f32[V, 4], ids: i64[E], rows: f32[E, 4]) -> (x) { x.index_add_(0, ids, rows) }
fusion store(x: f32[V], ids: i64[E], values: f32[E]) -> (y: f32) { y = scatter(x, 0, ids, values) }
fusion count(ids: i64[E], bins: i64) -> (y: i64) { y = bincount(ids, minlength=bins) }
"""
ORDERS = ["forward", "reverse", "shuffled"]


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorting")
    (folder / "model.fus").write_text(PROGRAM)
    settings = {"FUSEC": default_fusec(), "FUSEC_CACHE_DIR": folder, "CXX": "clang++", "CXXFLAGS": "-O0"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, str(value))
        yield fusec.load(folder / "model.fus")


def awkward_rows(length):
    """Ties and special values; then rows that rise, fall, are constant, and are nearly all masked."""
    torch.manual_seed(length)
    specials = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 1e-40, -1e-40, 1.0, -1.0])
    ramp = torch.arange(length, dtype=torch.float32)
    masked = torch.where(ramp % 1500 == 7, torch.randn(length), -math.inf)
    mixed = torch.where(torch.rand(length) < 0.5, specials[torch.randint(10, (length,))], torch.randn(length))
    return torch.stack([mixed, ramp, -ramp, ramp * 0 + 2, masked])


def assert_sorted(got, x, descending, count=None):
    values, order = got
    expected = x.sort(dim=-1, descending=descending, stable=True)
    assert torch.equal(order.long(), expected.indices[..., :count])
    wanted = x.gather(-1, order.long())
    assert torch.equal(values.isnan(), wanted.isnan())
    assert torch.equal(bits(values)[~wanted.isnan()], bits(wanted)[~wanted.isnan()])


@pytest.mark.parametrize("length", [0, 1, 5, 100, 4096, 4097, 8200])
def test_a_sort_is_stable_and_keeps_the_sign_of_zero(kernels, length, monkeypatch):
    monkeypatch.setenv("FUSEC_EMULATOR_ORDER", ORDERS[length % 3])
    x = awkward_rows(length)
    assert_sorted(kernels.rising(x), x, descending=False)
    assert_sorted(kernels.falling(x.bfloat16()), x.bfloat16(), descending=True)


@pytest.mark.parametrize("varying", [0, 0xFF, 0xFF00, 0xFF00FF0000, 0xFF << 48 | 0xFFFF, -1])
def test_a_radix_sort_skips_just_the_digits_that_all_keys_share(kernels, varying):
    torch.manual_seed(0)
    x = torch.randint(-(2**63), 2**63 - 1, (4500,)) & varying | 0x0102030405060708 & ~varying
    assert_sorted(kernels.wide(x), x, descending=False)


@pytest.mark.parametrize(
    ("length", "k"), [(9, 0), (700, 30), (5000, 1), (4096, 256), (9000, 1024), (4500, 1025), (17001, 60)]
)
def test_topk_takes_a_launch_time_k(kernels, length, k, monkeypatch):
    monkeypatch.setenv("FUSEC_EMULATOR_ORDER", ORDERS[k % 3])
    x = awkward_rows(length)
    assert_sorted(kernels.largest(x, k), x, descending=True, count=k)


def test_the_smallest_come_before_nan_in_any_stretch(kernels):
    x = awkward_rows(20000)
    x[1] = torch.where(x[1] % 700 == 699, math.inf, math.nan)
    assert_sorted(kernels.smallest(x), x, descending=False, count=40)


@pytest.mark.parametrize("k", [-1, 10])
def test_a_k_that_the_row_cannot_give_is_refused(kernels, k):
    with pytest.raises((ValueError, fusec.LaunchError), match="topk"):
        kernels.largest(torch.zeros(2, 9), k)


def skewed_indices(targets):
    """Runs on both sides of each length at which another level of pieces starts, and indices that are out of range."""
    torch.manual_seed(0)
    lengths = torch.tensor([1, 0, 31, 32, 33, 63, 64, 65, 2047, 2048, 2080, 4500, 3])
    ids = torch.cat([torch.repeat_interleave(lengths), torch.tensor([-1, targets, 2**32, -(2**40)]).repeat(20)])
    return ids[torch.randperm(len(ids))]


def test_long_runs_are_summed_with_the_same_bits_in_any_order(kernels, monkeypatch):
    ids = skewed_indices(15)
    x, rows, inside = (
        torch.randn(15, 4),
        torch.randn(len(ids), 4) * torch.randn(len(ids), 1).exp(),
        (ids >= 0) & (ids < 15),
    )
    x[1] = -0.0
    results = []
    for order in ORDERS:
        monkeypatch.setenv("FUSEC_EMULATOR_ORDER", order)
        results.append(kernels.add_rows(x, ids, rows))
    results.append(x.clone())
    kernels.add_in_place(results[-1], ids, rows)
    expected = x.double().index_add(0, ids[inside], rows[inside].double())
    torch.testing.assert_close(results[0].double(), expected, rtol=1e-5, atol=1e-4)
    assert torch.equal(bits(results[0][1]), bits(x[1]))
    assert all(torch.equal(bits(result), bits(results[0])) for result in results)


@pytest.mark.parametrize(("targets", "slots"), [(1, 70), (512, 100), (1500, 9000), (2**18 + 1, 300)])
def test_each_run_keeps_the_order_of_its_indices(kernels, targets, slots):
    """One bucket, one that is full, many over several tiles, and too many targets for buckets."""
    torch.manual_seed(0)
    ids = (torch.rand(slots) ** 3 * (targets + 2)).long() - 1
    ids[-2:] = torch.tensor([targets, targets - 1])
    inside = (ids >= 0) & (ids < targets)
    values = torch.arange(slots).float()
    expected = torch.full((targets,), -1.0).scatter_reduce(0, ids[inside], values[inside], "amax")
    assert torch.equal(kernels.store(torch.full((targets,), -1.0), ids, values), expected)


@pytest.mark.parametrize("order", ORDERS)
def test_the_last_writer_wins_a_scatter(kernels, order, monkeypatch):
    monkeypatch.setenv("FUSEC_EMULATOR_ORDER", order)
    ids = skewed_indices(15)
    expected = [-1.0] * 15
    for slot, target in enumerate(ids.tolist()):
        if 0 <= target < 15:
            expected[target] = slot
    assert kernels.store(torch.full((15,), -1.0), ids, torch.arange(len(ids)).float()).tolist() == expected


@pytest.mark.parametrize(("length", "bins"), [(0, 3), (50, 0), (9000, 5), (20000, 30000)])
def test_bincount_has_exactly_its_bins(kernels, length, bins):
    torch.manual_seed(0)
    ids = torch.randint(-2, bins + 3, (length,))
    assert torch.equal(kernels.count(ids, bins), torch.bincount(ids[(ids >= 0) & (ids < bins)], minlength=bins))


def test_bincount_asks_for_its_number_of_bins(run_fusec, tmp_path):
    (tmp_path / "model.fus").write_text("fusion f(x: i64[N]) -> (y: i64) { y = bincount(x) }")
    done = run_fusec(tmp_path / "model.fus", "-o", tmp_path / "kernel.cu")
    assert done.returncode == 1
    assert re.search(r"model\.fus:1:\d+: error: .*minlength", done.stderr)


def launches_of(source):
    variant = json.loads(source.with_suffix(".json").read_text())["fusions"][0]["variants"][0]
    return [launch["kernel"] for launch in variant["launches"]]


def test_the_code_of_a_topk_does_not_grow_with_k(compiled):
    def size(k):
        return compiled(f"fusion f(x: f32[M, 128256]) -> (v: f32, i: i32) {{ v, i = topk(x, {k}) }}").stat().st_size

    assert size(1000) < 1.1 * size(20)


@pytest.mark.parametrize(
    ("params", "body", "launches"),
    [
        ("x: f32[M, 512], w: f32[512]", "v, i = sort(x * 2); y = exp(v) * w[i]", 1),
        ("x: f32[64, M]", "y = sort(x, 0).values + 1", 1),
        ("x: f32[M, 9000]", "y = argsort(x, descending=True)[:, :30] * 2", 1),
        ("x: f32[M, 300]", "y = kthvalue(x, 40).values", 1),
        ("x: f32[M, 9000]", "y = topk(x, 30).values - logsumexp(x, -1, keepdim=True)", 1),
        ("x: f32[M, 50000]", "y = topk(x, 30).values - logsumexp(x, -1, keepdim=True)", 2),
        ("x: f32[M, 256]", "y = scatter(zeros_like(x), 1, argsort(x), x * 2)", 3),
        ("x: f32[100, M], ids: i32[100]", "y = relu(index_add(zeros(50, M), 0, ids, x) + 1)", 3),
    ],
)
def test_neighbours_share_the_launches(compiled, params, body, launches):
    assert len(launches_of(compiled(f"fusion f({params}) -> (y: f32) {{ {body} }}"))) == launches


def test_a_chain_of_scatters_does_each_once(compiled):
    def code(steps):
        body = f"y = x; for step in range({steps}) {{ y = index_add(y, 0, (ids + step) % 90, y[:9] * 2) }}"
        return compiled(f"fusion f(x: f32[90], ids: i32[9]) -> (y: f32) {{ {body} }}").stat().st_size

    assert code(16) < 2 * code(8)


def test_a_long_row_is_read_once_for_its_top_and_its_total(compiled):
    body = "y = topk(x, 50).values - logsumexp(x, -1, keepdim=True)"
    source = compiled(f"fusion f(x: f32[M, 128256]) -> (y: f32) {{ {body} }}")
    [kernel] = re.findall(rf"^extern [^\n]* {launches_of(source)[0]}\(.*?^}}", source.read_text(), re.M | re.S)
    assert len(re.findall(r"&x\[", kernel)) == 1


def test_nvrtc_takes_every_helper(compiled):
    program = """fusion f(x: f32[20000], ids: i32[99]) -> (a: f32, b: f32, c: f32, d: i32) {
      a, b, c, d = sort(x).values, topk(x, 20).values, index_add(x[:9], 0, ids, x[:99]), bincount(ids, minlength=9)
    }"""
    assert list(compiled(program, "--cubin").parent.glob("*.cubin"))


def test_no_entries_leave_the_registers(compiled):
    source = compiled("\n".join(PROGRAM.splitlines()[i] for i in (1, 3, 5)))
    command = ["nvcc", "-arch=sm_90", "-cubin", "-Xptxas", "-v", source, "-o", source.with_suffix(".cubin")]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", report))) <= 32


@pytest.mark.parametrize("batch", range(40 if os.environ.get("ALL_PROGRAMS") else 5))
def test_random_sorts_and_scatters_agree_with_pytorch(check, batch):
    check(random_file(range(BATCH * batch, BATCH * (batch + 1))))
