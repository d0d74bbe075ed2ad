"""Which matrix products go to the library, and in what form. cases/library_products.fus checks their numbers."""

import json
import re

import pytest
from compiling import bind

SIZES = {"B": 4, "T": 32, "C": 64, "F": 48}
DENSE = "x: bf16[B, T, C], w: bf16[F, C], b: bf16[F], r: bf16[B, T, F]"


@pytest.fixture
def variants(run_fusec, tmp_path):
    """The launches of each variant. Sizes are bound, unless they are given as None."""

    def plan(body, *flags, params=DENSE, outputs="y: bf16", **sizes):
        (tmp_path / "model.fus").write_text(f"fusion f({params}) -> ({outputs}) {{\n{body}\n}}\n")
        bound = {name: value for name, value in (SIZES | sizes).items() if value and re.search(rf"\b{name}\b", params)}
        done = run_fusec(
            "model.fus", "-o", "kernel.cu", "--schedule", "library=2", *bind(**bound), *flags, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        fusion = json.loads((tmp_path / "kernel.json").read_text())["fusions"][0]
        return [variant["launches"] for variant in fusion["variants"]]

    return plan


def kinds(launches):
    return ["kernel" if "kernel" in launch else launch["kind"] for launch in launches]


def test_linear_is_one_call_with_its_leading_dimensions_as_rows(variants):
    [call] = variants("y = linear(x, w, b)")[0]
    assert [call[key] for key in ("batches", "rows", "columns", "depth")] == ["1", "128", "48", "64"]
    assert [call[key]["address"] for key in ("left", "right", "bias", "result")] == ["x", "w", "b", "y"]
    assert (call["right"]["row_stride"], call["right"]["column_stride"]) == ("1", "64")


def test_slices_are_an_address_and_strides(variants):
    [call] = variants("y = x[:, 1::2, 8:] @ w[:, :56].T")[0]
    assert call["left"]["address"] in ("x + 144", "144 + x")
    assert (call["left"]["row_stride"], call["right"]["column_stride"], call["depth"]) == ("128", "64", "56")


def test_unevenly_spaced_rows_become_batches(variants):
    [call] = variants("y = linear(x[:, 1:], w)")[0]
    assert (call["batches"], call["rows"], call["right"]["batch_stride"]) == ("4", "31", "0")


def test_strided_operands_are_not_copied(variants):
    [call] = variants("y = x @ w.T", params="x: strided bf16[T, C], w: strided bf16[F, C]")[0]
    assert (call["left"]["row_stride"], call["right"]["column_stride"]) == ("x.stride(0)", "w.stride(0)")


@pytest.mark.parametrize(
    ("body", "epilogue", "terms", "scale"),
    [
        ('gelu(linear(x, w, b), approximate="tanh")', "gelu", {"bias"}, 1),
        ("r + linear(x, w) * 0.5 + b", "none", {"bias", "addend"}, 0.5),
        ("(linear(x, w) / 8).to(bf16).flatten(0, 1)", "none", set(), 0.125),
    ],
)
def test_epilogues_need_no_kernel(variants, body, epilogue, terms, scale):
    [call] = variants(f"y = {body}")[0]
    assert (call["epilogue"], call.keys() & {"bias", "addend"}, float(call["scale"])) == (epilogue, terms, scale)


def test_a_residual_is_updated_in_place(variants):
    [call] = variants("r += linear(x, w)", outputs="r")[0]
    assert call["addend"]["address"] == call["result"]["address"] == "r"


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("y = silu(linear(x, w))", "f32"),
        ("y = relu(linear(x, w, b))", "bf16"),  # the library's own ReLU drops NaN, and rounding first changes nothing
        ("y = silu(linear(x, w).to(bf16))", "bf16"),
        ("y = silu(linear(x, w).to(f16))", "f32"),
        ("p = linear(x, w); y = p.to(bf16) - p", "f32"),
    ],
)
def test_a_result_is_rounded_only_where_the_program_rounds_it(variants, body, dtype):
    launches = variants(body)[0]
    assert (kinds(launches), launches[0]["result"]["dtype"]) == (["matmul", "kernel"], dtype)


def test_a_computed_operand_is_stored_once(variants):
    launches = variants("h = silu(x).to(bf16); y = linear(h, w); z = linear(h, w[8:])", outputs="y: bf16, z: bf16")[0]
    assert kinds(launches) == ["kernel", "matmul", "matmul"]
    assert launches[1]["left"] == launches[2]["left"]


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("linear(x, w)", {"B": 1, "T": 1}),
        ("linear(x, w)", {"F": 2}),
        ("x[:, :1] @ x.transpose(1, 2)", {}),
        ("linear(x, (w * b[:, None]).to(bf16))", {"B": 1, "T": 8}),
        ("linear(x.to(i32), w.to(i32))", {}),
    ],
)
def test_few_rows_few_columns_and_integers_are_reductions(variants, body, sizes):
    assert all("matmul" not in kinds(launches) for launches in variants(f"y = {body}", **sizes))


def test_one_token_is_cut_after_the_activation(variants):
    [first, *_] = variants("y = (silu(linear(x, w)) * b).to(bf16) @ w", B=1, T=1, C=1024, F=2048)[0]
    assert "b" in [argument["value"] for argument in first["args"]]


def test_one_row_is_told_from_many_at_launch(variants):
    found = [kinds(launches) for launches in variants("y = linear(x, w)", B=None, T=None)]
    assert found[0] == ["kernel"]
    assert ["matmul"] in found


def test_the_last_variant_uses_the_library_too(variants):
    assert "matmul" in kinds(variants("y = linear(x, w)", B=None, T=None, C=None, F=None)[-1])


def test_batch_invariant_products_avoid_the_library(variants):
    found = variants("y = linear(x, w)", "--batch-invariant", B=None, T=None)
    assert all("matmul" not in kinds(launches) for launches in found)
