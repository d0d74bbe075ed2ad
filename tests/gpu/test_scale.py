"""What only a GPU can show: tensors past 2^32 elements, many host threads, and CUDA graphs. Needs 30 GB on it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from harness.accuracy import Expected, make_inputs
from harness.check import check_launches
from harness.launcher import Launcher, pointer_to
from harness.program import Program
from harness.toolchain import Toolchain, default_fusec
from harness.torch_ops import DTYPES

PROGRAM = Program(Path(__file__).with_name("scale.fus"))
FUSIONS = {fusion.name: fusion for fusion in PROGRAM.fusions}
HUGE = [(2**20 + 3, 4096), (4100, 2**20 + 1)]
MODEST = {"B": 2, "M": 300, "N": 40000}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    toolchain = Toolchain(default_fusec(), tmp_path_factory.mktemp("scale"), "cuda")
    return toolchain.build(toolchain.emit(PROGRAM))


def prepare(library, name, values, inputs):
    """The output, and a function that computes it on the current stream."""
    fusion = FUSIONS[name]
    launcher = Launcher(fusion, library, values)
    [shape], workspace_bytes = launcher.query()
    y = torch.full(shape, -77, dtype=DTYPES[fusion.outputs[0].dtype], device="cuda")
    workspace = torch.full((workspace_bytes,), 0xFF, dtype=torch.uint8, device="cuda")
    pointers = {p.name: pointer_to(x) for p, x in zip(fusion.tensors + fusion.outputs, [*inputs, y], strict=True)}
    return y, lambda: launcher.prepare(pointers, workspace.data_ptr(), torch.cuda.current_stream().cuda_stream)()


def run_on(library, name, *inputs):
    rows, columns = inputs[0].shape[-2:]
    y, launch = prepare(library, name, {"B": 1, "M": rows, "N": columns}, inputs)
    launch()
    return y


def small_integers(*shape):
    """Their sums are exact in any order."""
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").random_(-8, 9)


def pieces(*tensors):
    return zip(*(tensor.chunk(64) for tensor in tensors), strict=True)


@pytest.mark.parametrize("shape", HUGE, ids=str)
class TestPast32Bits:
    def test_pointwise(self, library, shape):
        x, w = small_integers(*shape), small_integers(shape[1])
        assert all(torch.equal(y, rows * w + 1) for rows, y in pieces(x, run_on(library, "pointwise", x, w)))

    def test_transpose(self, library, shape):
        x = small_integers(*shape)
        assert all(torch.equal(y, rows) for rows, y in pieces(x, run_on(library, "transposed", x[None])[0].T))

    def test_sums(self, library, shape):
        x = small_integers(*shape)
        assert all(torch.equal(y, rows.float().sum(1)) for rows, y in pieces(x, run_on(library, "row_sums", x)))
        assert torch.equal(run_on(library, "column_sums", x), sum(rows.float().sum(0) for rows in x.chunk(64)))

    def test_argmax(self, library, shape):
        x = small_integers(*shape)
        x[-1, -5] = 9
        assert run_on(library, "largest_at", x).item() == x.numel() - 5

    def test_norm(self, library, shape):
        x, w = small_integers(*shape), small_integers(shape[1])
        for rows, y in pieces(x, run_on(library, "norm", x, w)):
            expected = torch.nn.functional.rms_norm(rows.float(), w.shape, w.float(), 1e-6)
            assert torch.allclose(y.float(), expected, rtol=2**-7, atol=0)


@pytest.mark.parametrize("name", FUSIONS)
def test_more_rows_than_a_grid_has(library, name):
    assert check_launches(FUSIONS[name], library, FUSIONS[name].launches("check"), "cuda") == []


@pytest.mark.parametrize("name", FUSIONS)
def test_eight_threads_on_their_own_streams(library, name):
    inputs = [make_inputs(FUSIONS[name], MODEST, "cuda", seed) for seed in range(8)]
    prepared = [prepare(library, name, MODEST, tensors) for tensors in inputs]
    torch.cuda.synchronize()

    def work(launch):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(100):
                launch()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [launch for _, launch in prepared]))
    torch.cuda.synchronize()
    for tensors, (y, _) in zip(inputs, prepared, strict=True):
        assert Expected(FUSIONS[name], MODEST, tensors, "cuda").faults([y]) == []


@pytest.mark.parametrize("name", FUSIONS)
def test_a_captured_graph_replays_on_new_data(library, name):
    fusion = FUSIONS[name]
    inputs = make_inputs(fusion, MODEST, "cuda")
    y, launch = prepare(library, name, MODEST, inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch()
    for seed in (1, 2):
        for tensor, fresh in zip(inputs, make_inputs(fusion, MODEST, "cuda", seed), strict=True):
            tensor.copy_(fresh)
        graph.replay()
        assert Expected(fusion, MODEST, inputs, "cuda").faults([y]) == []
