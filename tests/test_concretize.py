"""What the graph passes leave of a program, as `--dump-after` shows it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def compile_text(run_fusec, tmp_path):
    def run(source, *flags):
        (tmp_path / "f.fus").write_text(source)
        return run_fusec("f.fus", "-o", "f.cu", *flags, cwd=tmp_path)

    return run


@pytest.fixture
def dump(compile_text):
    def run(source, *flags, after="concretize"):
        result = compile_text(source, "--dump-after", after, *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def tensor_lines(text):
    return "\n".join(line for line in text.splitlines() if not line.lstrip().startswith(("require", "#")))


def test_a_reshape_forces_the_extents_of_a_slice(dump):
    text = dump("fusion f(x: f32[A, B, C]) -> (y: f32) { y = x[0:1, 0:2, 0:4].reshape(8) }")
    assert "f32[1, 2, 4] = x[0, i1, i2]" in text
    assert "min(" not in tensor_lines(text)
    assert "likely" not in text


def test_a_doubtful_broadcast_is_gone_from_the_likely_graph(dump):
    text = dump("fusion f(x: f32[M], z: f32[M], stop: i64) -> (y: f32) { y = x[:stop] + z }")
    likely, general = text.split("# general")
    assert "where(" not in re.sub(r"\$\d+ = .*", "", tensor_lines(likely))
    assert "== 1, 0, i0)" in general


def test_nothing_is_guessed_about_a_bound_given_at_launch(dump):
    assert "likely" not in dump("fusion f(x: f32[M, N], a: i64, b: i64) -> (y: f32) { y = x[:, a:b].flatten() }")


def test_only_the_strongest_guess_is_tested(dump):
    text = dump("fusion f(x: f32[N]) -> (y: f32, z: f32) { y, z = x[:2], x[:4] }")
    assert re.findall("# likely: (.*)", text) == ["N >= 4"]


def test_a_bound_size_is_substituted_and_still_checked(dump):
    text = dump("fusion f(x: f32[M, N]) -> (y: f32) where N % 8 == 0 { y = x.flatten() }", "--bind", "N=64")
    assert re.findall("require (.*)", text) == ["N == 64"]
    assert "x[i0 // 64, i0 % 64]" in text


def test_equal_tensors_are_one_and_unused_ones_go(dump):
    text = dump("fusion f(x: f32[N]) -> (y: f32) { unused = sin(x); y = exp(x[:N]) + exp(x) }")
    assert "sin(" not in text
    assert text.count("exp(") == 1


def test_each_pass_does_its_own_part(dump):
    source = "fusion f(x: f32[M, N]) -> (y: f32) where N >= 4 { y = x[: M // 2 // 2, :4] }"
    flattened, simplified, decided = (dump(source, after=name) for name in ("flatten", "simplify", "predicates"))
    assert "M // 2 // 2" in flattened
    assert "min(M, M // 4)" in simplified
    assert "f32[M // 4, 4]" in decided


def test_shapes_that_can_never_agree_are_an_error(compile_text):
    result = compile_text("fusion f(x: f32[N], z: f32[N + 1]) -> (y: f32) where N > 1 {\n  y = x + z\n}\n")
    assert result.returncode == 1
    assert re.match(r"f\.fus:2:\d+: error: cannot broadcast", result.stderr)


def test_a_dump_of_shared_subexpressions_stays_small(dump):
    source = "fusion f(x: f32[N], a: i64, b: i64) -> (y: f32) {\ny = x\n" + "y = y[a:b]\n" * 30 + "}\n"
    assert len(dump(source, after="flatten")) < 50_000


def test_the_manual_lists_every_rule():
    sources = "".join(path.read_text() for path in (ROOT / "src/passes/rules").glob("*.c"))
    documented = re.findall(r"^\| `([a-z_]+)` \|", (ROOT / "docs/prover.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(re.findall(r'\{"([a-z_]+)",', sources))
