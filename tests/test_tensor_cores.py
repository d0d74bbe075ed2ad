"""Tile programs: what they fuse, and the promises that random data cannot test."""

import json
import math
import re

import pytest
import torch
from compiling import bind
from corpus import TENSOR_CORES, sample
from torch.nn import functional

from harness.fuzz.products import BATCH, random_file
from harness.launcher import Launcher, pointer_to
from harness.program import Program
from harness.toolchain import ROOT, run
from harness.torch_ops import DTYPES

HOPPER = ("--arch", "sm_90a")
HEADS = "q: bf16[B, T, 64], k: bf16[B, S, 64], v: bf16[B, S, 64]"


@pytest.fixture
def call(toolchain, tmp_path):
    """call(text, *flags) gives a function from sizes and tensors to the outputs."""

    def build(text, *flags):
        path = tmp_path / "model.fus"
        path.write_text(text)
        program = Program(path, flags)
        [fusion], library = program.fusions, toolchain.build(toolchain.emit(program))

        def launch(values, **tensors):
            launcher = Launcher(fusion, library, values)
            shapes, workspace_bytes = launcher.query()
            made = {
                y.name: torch.empty(shape, dtype=DTYPES[y.dtype])
                for y, shape in zip(fusion.outputs, shapes, strict=True)
            }
            placed = {name: x.to(toolchain.device) for name, x in (tensors | made).items()}
            workspace = torch.full((workspace_bytes + 256,), 0xFF, dtype=torch.uint8, device=toolchain.device)
            start = workspace.data_ptr() + -workspace.data_ptr() % 256
            launcher.prepare({name: pointer_to(x) for name, x in placed.items()}, start)()
            return [placed[name].cpu() for name in made]

        return launch

    return build


@pytest.fixture
def plan(compiled):
    """The launches and the workspace of the first variant, with the sizes of the program's last `# bench:` line."""

    def first_variant(name, *flags):
        [path] = (ROOT / "examples").glob(f"*/{name}.fus")
        fusion = Program(path).fusions[0]
        values = {size: fusion.launches("bench")[-1][size] for size in fusion.sizes}
        manifest = json.loads(compiled(name, *bind(**values), *flags).with_suffix(".json").read_text())
        variant = manifest["fusions"][0]["variants"][0]
        return [launch.get("kernel", "library").removeprefix(f"{name}_") for launch in variant["launches"]], int(
            variant["workspace_bytes"]
        )

    return first_variant


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape))).bfloat16()


def assert_near(got, want):
    torch.testing.assert_close(got.float(), want.float(), rtol=0.02, atol=0.02, equal_nan=True)


@pytest.mark.parametrize("path", sample(TENSOR_CORES, 8), ids=lambda path: path.stem)
def test_examples_are_right_at_any_size(check, path):
    check(path, *HOPPER, also_bound=True)


@pytest.mark.parametrize("batch", sample(range(40), 8))
def test_random_products_agree_with_pytorch(check, batch):
    check(random_file(range(BATCH * batch, BATCH * (batch + 1))))


def test_narrow_values_of_a_wide_head_still_get_two_slots(check):
    check(
        """# check: T=20 S=300 D=32
# row-slack: y=0.02
# layout: misaligned
fusion f(q: bf16[2, T, D], k: bf16[S, D], v: bf16[S, 20]) -> (y: bf16) where D <= 128 {
  y = softmax(q @ k.mT / sqrt(D) - 0.05 * abs(arange(T)[:, None] - arange(S)), -1) @ v
}"""
    )


def test_rings_of_boxes_and_of_chunks_share_their_fillers(check):
    check(
        """# flags: --arch sm_90a
# check:
# row-slack: y=0.02
# layout: aligned
fusion f(q: bf16[2, 264, 16], k: bf16[2, 264, 16], bias: f32[264, 264]) -> (y: bf16) {
  y = softmax(q @ k.mT / 4 + bias, -1) @ k
}"""
    )


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize(
    "name",
    """gated_projection int4_linear q4_0_linear expert_linear conv_silu interleaved_gate rotated_projection
    fp8_block_linear gathered_linear causal_attention full_attention sink_attention packed_attention
    pair_bias_attention""".split(),
)
def test_one_kernel_and_no_workspace(plan, name, arch):
    launches, workspace = plan(name, "--arch", arch, "--schedule", "library=1", "--schedule", "tile_parts=1")
    assert (len(launches), workspace) == (1, 0)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_examples_keep_to_their_workspace(compiled, arch):
    fusions = [Program(path).fusions[0] for path in TENSOR_CORES]
    for fusion in (fusion for fusion in fusions if fusion.notes("workspace")):
        for values in fusion.launches("bench"):
            source = compiled(fusion.name, "--arch", arch, *bind(**{size: values[size] for size in fusion.sizes}))
            variants = json.loads(source.with_suffix(".json").read_text())["fusions"][0]["variants"]
            most = max(int(variant["workspace_bytes"]) for variant in variants)
            assert most <= fusion.evaluate(fusion.notes("workspace")[0], values), fusion.name


def test_a_maximum_over_each_document_stores_no_scores(plan):
    assert plan("late_interaction", *HOPPER)[1] <= 4096 * 64 * 32 * 4


def test_operands_with_their_batch_last_are_transposed_first(run_fusec, tmp_path):
    (tmp_path / "pairs.fus").write_text(
        'fusion f(a: bf16[384, 384, 128], b: bf16[384, 384, 128]) -> (y: bf16) { y = einsum("ikc,jkc->ijc", a, b) }'
    )
    explained = run_fusec(tmp_path / "pairs.fus", *HOPPER, "--explain", "-o", tmp_path / "pairs.cu").stdout
    assert "1. f_register_transpose" in explained


def test_a_loss_stores_no_logits(plan):
    launches, workspace = plan("token_loss", *HOPPER)
    assert "library" not in launches
    assert workspace < 2048 * 128256 // 16


def test_gathered_rows_are_normalised_once_for_a_wide_product(run_fusec, tmp_path):
    (tmp_path / "head.fus").write_text(
        """fusion f(x: bf16[N, 2048], last: i32[32], head: bf16[100000, 2048]) -> (y: f32) {
          y = linear(rms_norm(x[last], (2048,)), head)
        }"""
    )
    explained = run_fusec(tmp_path / "head.fus", *HOPPER, "--explain", "-o", tmp_path / "head.cu").stdout
    assert "many tiles need each element" in " ".join(explained.split())


def test_a_bare_large_product_still_goes_to_the_library_without_wgmma(compiled):
    source = compiled("fusion f(x: bf16[4096, 4096], w: bf16[4096, 4096]) -> (y: bf16) { y = linear(x, w) }")
    assert "__global__" not in source.read_text()


def test_only_tensor_maps_make_a_manifest_of_format_2(compiled):
    def format_for(arch):
        return json.loads(compiled("causal_attention", "--arch", arch).with_suffix(".json").read_text())["format"]

    assert (format_for("sm_90"), format_for("sm_90a")) == (1, 2)


@pytest.mark.parametrize(
    ("name", "arch"), [("causal_attention", "sm_90a"), ("int4_linear", "sm_90a"), ("fp8_linear", "sm_80")]
)
def test_nvcc_neither_spills_nor_serialises(compiled, tmp_path, name, arch):
    [path] = (ROOT / "examples").glob(f"*/{name}.fus")
    fusion = Program(path).fusions[0]
    source = compiled(name, "--arch", arch, *fusion.bind_flags(fusion.launches("bench")[0]))
    nvcc = f"nvcc -gencode=arch=compute_{arch[3:]},code={arch} -Werror all-warnings -Xptxas -v"
    report = run("sh", "-c", f"{nvcc} -c {source} -o {tmp_path}/k.o 2>&1")
    assert set(re.findall(r"(\d+) bytes spill stores", report)) == {"0"}
    assert "serialized" not in report


def test_a_masked_bias_is_read_from_its_tile_without_a_branch(compiled):
    code = compiled("triangle_attention", "--arch", "sm_90a", "--bind", "H=4", "--bind", "D=32").read_text()
    lines = [line for line in code.splitlines() if "staged_of_pair<bf16>(" in line]
    assert lines
    assert not any("?" in line.partition("staged_of_pair<bf16>(")[0] for line in lines)


def test_explain_says_why_scores_are_stored(run_fusec, tmp_path):
    (tmp_path / "wide.fus").write_text(
        "fusion f(q: bf16[2, 500, 1024], k: bf16[2, 500, 1024]) -> (y: bf16) { y = softmax(q @ k.mT, -1) @ k }"
    )
    explained = " ".join(run_fusec(tmp_path / "wide.fus", "--explain", "-o", tmp_path / "wide.cu").stdout.split())
    assert "is stored, since its depth may be more than 256" in explained


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize(("length", "end"), [("lengths: i32[B]", "lengths[:, None, None]"), ("length: i32", "length")])
def test_nothing_past_a_length_reaches_the_result(call, arch, rows, length, end):
    body = f"y = softmax(where(arange(S) < {end}, q @ k.mT / 8, -inf), -1) @ v"
    text = f"fusion f({HEADS}, {length}) -> (y: bf16) {{ {body} }}"
    q, k, v = normal(1, rows, 64), normal(1, 200, 64), normal(1, 201, 64)[:, 1:].contiguous()
    want = functional.scaled_dot_product_attention(q.float(), k[:, :75].float(), v[:, :75].float())
    k[:, 75:] = v[:, 75:] = math.nan
    lengths = {"lengths": torch.tensor([75], dtype=torch.int32)} if "[" in length else {}
    [y] = call(text, "--arch", arch, *bind(B=1, T=rows))(
        {"B": 1, "T": rows, "S": 200, "length": 75}, q=q, k=k, v=v, **lengths
    )
    assert_near(y, want)


def test_hard_logits_give_what_pytorch_gives(call):
    text = f"""fusion f({HEADS}, bias: f32[T, S]) -> (y: bf16) {{
      y = scaled_dot_product_attention(q, k, v, attn_mask=bias)
    }}"""
    q, k, v, bias = normal(1, 40, 64), normal(1, 300, 64), normal(1, 301, 64)[:, 1:].contiguous(), torch.zeros(40, 300)
    bias[0] = -math.inf  # gives zeros
    bias[1], bias[2, :200] = torch.finfo(torch.float32).min, -1e30
    bias[3], bias[4], bias[5] = torch.arange(300) * 0.5, torch.arange(300) * 0.03, 1e4
    bias[6, 299] = math.nan
    [y] = call(text, *HOPPER, *bind(B=1, T=40, S=300))({"B": 1, "T": 40, "S": 300}, q=q, k=k, v=v, bias=bias)
    assert_near(y, functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), attn_mask=bias))


def test_any_ends_keep_a_grouped_product_inside_its_tensors(call):
    text = "fusion f(x: bf16[50, 16], w: bf16[5, 16, 8], ends: i32[5]) -> (y: f32) { y = grouped_mm(x, w, offs=ends) }"
    launch, x, w = call(text, *HOPPER), normal(50, 16), normal(5, 16, 8)
    for ends in ([-7, 20, 10, 30, 2**31 - 1], [0, 0, 0, 0, 0], [40, 3, 3, 3, 45]):
        groups = [next((e for e, end in enumerate(ends) if row < end), None) for row in range(50)]
        want = torch.stack(
            [torch.zeros(8) if e is None else x[row].float() @ w[e].float() for row, e in enumerate(groups)]
        )
        assert_near(launch({}, x=x, w=w, ends=torch.tensor(ends, dtype=torch.int32))[0], want)


def test_a_request_has_the_same_bits_in_any_batch(call):
    text = """fusion f(x: bf16[B, 4, 128], w: bf16[64, 128], k: bf16[B, 400, 64], lengths: i32[B]) -> (y: f32) {
      y = softmax(where(arange(400) < lengths[:, None, None], linear(x, w) @ k.mT / 64, -inf), -1) @ k
    }"""
    launch = call(text, *HOPPER, "--batch-invariant")
    x, w, k, lengths = (
        normal(20, 4, 128),
        normal(64, 128),
        normal(20, 400, 64),
        torch.arange(20, dtype=torch.int32) * 17 + 70,
    )
    [together] = launch({"B": 20}, x=x, w=w, k=k, lengths=lengths)
    [alone] = launch({"B": 1}, x=x[13:14].clone(), w=w, k=k[13:14].clone(), lengths=lengths[13:14].clone())
    assert torch.equal(alone[0], together[13])


@pytest.mark.parametrize(
    ("arch", "wait"),
    [("sm_80", r"await_chunks<1>\(\);"), ("sm_90a", r"await_products<0>\(\);"), ("sm_90a", r"await_products<1>\(\);")],
)
def test_the_emulator_shows_a_missing_wait(call, toolchain, monkeypatch, arch, wait):
    if toolchain.device == "cuda":
        pytest.skip("a GPU may get away with it")
    build = toolchain.build

    def build_without_wait(source):
        text, count = re.subn(wait, "", source.read_text())
        assert count
        source.write_text(text)
        return build(source)

    text = "fusion f(x: bf16[64, 1024], w: bf16[64, 1024]) -> (y: f32) { y = relu(linear(x, w)) }"
    flags = ["--arch", arch, "--schedule", "library=1", "--schedule", "tile_parts=1", "--schedule", "tile_slots=3"]
    x, w = normal(64, 1024), normal(65, 1024)[1:].contiguous()
    want = functional.linear(x.float(), w.float()).relu()
    assert_near(call(text, *flags)({}, x=x, w=w)[0], want)
    monkeypatch.setattr(toolchain, "build", build_without_wait)
    assert not torch.allclose(call(text.replace(" f(", " g("), *flags)({}, x=x, w=w)[0], want, rtol=0.02, atol=0.02)


FEW_ROWS = """# layout: aligned
# row-slack: y=0.016
# data: codes=randint(0,256) scales=uniform(0.002,0.02) levels=normal(0,1)
# check: M=1 N=37
# check: M=7 N=16
# check: M=11 N=50
fusion f(x: bf16[M, 1280], codes: u8[N, 10, 64], scales: bf16[N, 10, 1], levels: bf16[16], w: bf16[N, 1280],
         r: bf16[M, N]) -> (y: bf16) where M <= 16 {{
  nibbles = stack([codes & 15, codes >> 4], -1).flatten(2).to(i32)
  y = r + {}
}}"""


@pytest.mark.parametrize(
    "product",
    [
        "linear(x, ((nibbles - 8) * scales).flatten(1).to(bf16))",
        "linear(x, (levels[nibbles] * scales).flatten(1).to(bf16))",
        "silu(linear(x, w) / 32) * linear(x, ((nibbles - 8) * scales).flatten(1).to(bf16))",
    ],
    ids=["scaled", "table", "gated"],
)
def test_few_rows_take_their_weights_straight_to_registers(check, compiled, product):
    flags = (*HOPPER, "--schedule", "tile_rows=16", "--schedule", "tile_warps=4", "--schedule", "overlap=3")
    assert "load_once(codes_in" in compiled(FEW_ROWS.format(product), *flags).read_text()
    check(FEW_ROWS.format(product), *flags)


def test_explain_names_the_architecture_as_it_was_given(run_fusec):
    assert ", for sm_90a: " in run_fusec(ROOT / "examples/products/int8_linear.fus", "--explain", *HOPPER).stdout


def test_weights_with_one_scale_for_the_whole_tensor(check):
    source = """# check: M=3
# check: M=40
# row-slack: y=0.016
fusion f(x: bf16[M, 256], w: i8[48, 256], scale: f32[]) -> (y: f32) { y = linear(x, (w * scale).to(bf16)) }"""
    check(source, *HOPPER)


def test_one_row_of_coded_weights_is_one_launch(compiled):
    manifest = json.loads(compiled("int4_linear", *HOPPER, *bind(M=1, G=32, N=4096)).with_suffix(".json").read_text())
    assert [launch["kernel"] for launch in manifest["fusions"][0]["variants"][0]["launches"]] == [
        "int4_linear_direct_product"
    ]


def test_warpgroups_that_alternate_share_one_ring_over_several_rounds(check, compiled):
    # 272 tiles of 3 steps: some blocks take three, and the ring of 2 slots wraps inside each.
    text = """# check:
# layout: aligned
# row-slack: y=0.016
fusion f(x: bf16[200, 136], w: bf16[544, 136]) -> (y: bf16) { y = relu(linear(x, w)) }"""
    settings = "library=1 tile_teams=2 tile_rows=64 tile_columns=8 tile_step=64 tile_slots=2 tile_parts=1".split()
    flags = (*HOPPER, *(word for setting in settings for word in ("--schedule", setting)))
    assert "skip_turns<2>" in compiled(text, *flags).read_text()
    check(text, *flags)


@pytest.mark.parametrize(
    ("tensor", "term"),
    [
        ("keep: bool[4, 77]", "where(keep[:, None, None], {}, -1e9)"),
        ("bias: bf16[80, 77, 4]", "{} + bias.permute(2, 0, 1)"),
    ],
    ids=["odd_rows", "heads_last"],
)
def test_a_small_term_that_allows_no_vectors_is_copied_first(check, compiled, tensor, term):
    text = f"""# check:
# layout: aligned
# row-slack: y=0.02
fusion f(q: bf16[4, 4, 80, 32], k: bf16[4, 4, 77, 32], {tensor}) -> (y: bf16) {{
  y = softmax({term.format("q @ k.mT / 6")}, -1) @ k
}}"""
    manifest = json.loads(compiled(text, *HOPPER).with_suffix(".json").read_text())
    kernels = [launch["kernel"] for launch in manifest["fusions"][0]["variants"][0]["launches"]]
    assert kernels[1:] == ["f_chained_products"]
    check(text, *HOPPER)
