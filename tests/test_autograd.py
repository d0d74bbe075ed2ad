"""A fusion is differentiable in PyTorch with nothing written by hand, and `--backward` gives C the same kernels."""

import json

import fusec
import pytest
import torch

from harness.toolchain import default_fusec

SOURCE = """
fusion norm(x: f64[M, N], w: f64[N], eps: f64) -> (y: f64, scale: f64, largest: i64) {
  scale = rsqrt(mean(x * x, -1, keepdim=True) + eps)
  y = x * scale * w
  largest = argmax(y, -1)
}
fusion take(x: bf16[N // 2], ids: i64[K]) -> (y: bf16) { y = sin(x[ids]) * N }
fusion accumulate(total: f64[N], x: f64[N]) -> (total) { total += x }
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("autograd") / "model.fus"
    path.write_text(SOURCE)
    return path


@pytest.fixture(scope="module")
def module(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSEC", str(default_fusec()))
        patch.setenv("FUSEC_CACHE_DIR", str(path.parent))
        patch.setenv("CXX", "clang++")
        patch.setenv("CXXFLAGS", "-O0")
        yield fusec.load(path, bind={"M": 3})


@pytest.fixture(scope="module")
def operator(module):
    return module.norm.register_torch_op("autograd_test::norm")


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 5), (5,))]


def norm(x, w, eps):
    scale = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    return x * scale * w, scale, None


def loss_of(function, x, w):
    y, scale, _ = function(x, w, 0.5)
    return y.sin().sum() + scale.sum()


def test_a_call_is_recorded(module, inputs):
    expected = torch.autograd.grad(loss_of(norm, *inputs), inputs)
    torch.testing.assert_close(torch.autograd.grad(loss_of(module.norm, *inputs), inputs), expected)
    assert not module.norm(*inputs, 0.5)[2].requires_grad
    with torch.no_grad():
        assert not module.norm(*inputs, 0.5)[0].requires_grad


def test_only_the_gradients_that_are_needed_are_computed(module, inputs):
    x, w = inputs
    gradients = [torch.autograd.grad(f(x.detach(), w, 0.5)[0].sum(), w) for f in (module.norm, norm)]
    torch.testing.assert_close(*gradients)
    assert "norm:w,y" in fusec.autograd.BACKWARD_PASSES[module.norm]


def test_second_derivatives(module, operator, inputs):
    def penalty_gradients(function):
        first = torch.autograd.grad(loss_of(function, *inputs), inputs, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), inputs)

    torch.testing.assert_close(penalty_gradients(module.norm), penalty_gradients(norm))
    torch.testing.assert_close(penalty_gradients(operator), penalty_gradients(norm))


def test_a_size_that_is_given_reaches_the_backward_pass(module):
    x, ids = torch.zeros(3, dtype=torch.bfloat16, requires_grad=True), torch.tensor([2, 0, 2])
    module.take(x, ids, N=7).sum().backward()
    assert x.grad.tolist() == [7, 0, 14]


def test_torch_compile(operator, inputs):
    compiled = torch.compile(lambda x, w: loss_of(operator, x, w), fullgraph=True, backend="aot_eager", dynamic=True)
    expected = torch.autograd.grad(loss_of(norm, *inputs), inputs)
    torch.testing.assert_close(torch.autograd.grad(compiled(*inputs), inputs), expected)


def test_an_input_that_changes_before_the_backward_pass_is_noticed(module, inputs):
    x = inputs[0] * 2
    loss = loss_of(module.norm, x, inputs[1])
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_flag_names_the_gradients(run_fusec, path, tmp_path):
    assert run_fusec(path, "--backward", "norm", "-o", tmp_path / "kernel.cu").returncode == 0
    [fusion] = json.loads((tmp_path / "kernel.json").read_text())["fusions"]
    assert fusion["name"] == "norm_backward"
    assert [param["name"] for param in fusion["params"]] == ["x", "w", "eps", "y_grad", "scale_grad"]
    assert [output["name"] for output in fusion["outputs"]] == ["x_grad", "w_grad"]


@pytest.mark.parametrize(
    ("request_text", "message"),
    [
        ("nrom", "must name another fusion of the file"),
        ("norm:z", "'norm' has no parameter or output 'z'"),
        ("take:ids", "'ids' is not a float tensor"),
        ("accumulate", "writes 'total' in place"),
    ],
)
def test_faulty_requests_are_refused(run_fusec, path, tmp_path, request_text, message):
    done = run_fusec(path, "--backward", request_text, "-o", tmp_path / "kernel.cu")
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert message in done.stderr
