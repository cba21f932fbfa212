"""What needs PyTorch, which takes seconds to import."""

import io
import pickle
import re
import shutil
import sys

import numpy as np
import pytest
import shstore
from support import ROOT, indices, live_bytes, lua, run, start

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def test_every_type_is_a_tensor_on_the_same_memory(torch):
    tensors = [
        shstore.new(getattr(torch, name), (2, 2), tensors="torch") for name in shstore._types.NAMES
    ]
    lua(
        "for _, handle in ipairs { ... } do shstore.open(handle)[3] = 5 end",
        *map(shstore.share, tensors),
    )
    for name, tensor in zip(shstore._types.NAMES, tensors):
        assert tensor.dtype == getattr(torch, name) and tensor.tolist() == [[0, 0], [5, 0]]
        row = shstore.open(shstore.share(tensor[1]), tensors="torch")
        assert (row.dtype, row.data_ptr()) == (tensor.dtype, tensor[1].data_ptr())


def test_a_tensor_keeps_the_memory_and_saves_by_value(torch):
    before = live_bytes()
    view = shstore.new("float32", 1000, tensors="torch")[10:20].fill_(1)
    file = io.BytesIO()
    torch.save(view, file)
    copies = [pickle.loads(pickle.dumps(view)), torch.load(io.BytesIO(file.getvalue()))]
    view.zero_()
    assert live_bytes() > before
    del view
    assert live_bytes() == before and [each.sum() for each in copies] == [10, 10]


def test_channels_carry_tensors(torch):
    channel, shared = (
        shstore.Channel(tensors="torch"),
        shstore.new("bfloat16", (2, 3), tensors="torch"),
    )
    shared[0] = 1.5
    sent = [shared, shared[1], shared.T, torch.ones(2, requires_grad=True), torch.empty(0, 2)]
    channel.send([*sent, torch.tensor(2.5, dtype=torch.bfloat16), np.ones(1)])
    *received, number, from_numpy = channel.receive(0)
    assert all(torch.equal(*pair) for pair in zip(sent, received))
    assert [a.data_ptr() == b.data_ptr() for a, b in zip(sent[:4], received)] == [
        True,
        True,
        False,
        False,
    ]
    assert number == 2.5 and from_numpy.dtype == torch.float64
    with pytest.raises(TypeError, match="no type bool"):
        channel.send(torch.ones(1) > 0)
    for unusual in torch.eye(2).to_sparse(), torch.ones(2, device="meta"):
        with pytest.raises(TypeError, match="convert"):
            channel.send(unusual)
    with pytest.raises(RuntimeError, match="negative bit"):
        channel.send(torch.tensor([1j]).conj().imag)
    with pytest.raises(TypeError, match="no type complex64"):
        shstore.new(torch.complex64, 1)


def test_a_loader_starts_after_openmp_has_run(torch, script):
    torch.set_num_threads(2)
    assert torch.ones(1 << 20).mul_(2).sum() == 1 << 21
    with shstore.Loader(script("size = 4"), tensors="torch") as loader:
        (batch,) = loader
    assert isinstance(batch["index"], torch.Tensor) and indices([batch]) == [[1, 2, 3, 4]]


def test_torchrun_gives_each_rank_its_share(torch, script, tmp_path):
    program = tmp_path / "rank.py"
    program.write_text(
        "import os, sys, shstore\n"
        "seen = [int(i) for batch in shstore.Loader(sys.argv[1]) for i in batch['index']]\n"
        "os.write(1, f'{seen}\\n'.encode())\n"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", "--master-port=0"]
    command = [*launch, program, script("shard = 'auto'")]
    with start(command, {"OMP_NUM_THREADS": "1"}) as child:
        output, errors = child.communicate()
    assert sorted(output.splitlines()) == ["[1, 3, 5, 7, 9]", "[2, 4, 6, 8, 10]"], errors


def test_the_training_example_resumes_to_the_same_weights(torch, tmp_path):
    def command(name):
        return [sys.executable, ROOT / "examples/python/train.py", tmp_path / name, "--epochs=2"]

    options = {"env": {"OMP_NUM_THREADS": "1"}}
    whole = run(command("whole.pt"), **options)
    with start(command("cut.pt"), **options) as child:
        assert child.stdout.readline().startswith("epoch 1, batch 100")
    resumed = run(command("cut.pt"), **options)
    assert resumed.startswith("Resuming at epoch ")
    assert float(re.search(r"accuracy: (.*)%", whole)[1]) > 80
    ours, theirs = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "cut.pt"))
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_the_guide_runs(torch, tmp_path):
    guide = (ROOT / "docs/python.md").read_text()
    (tmp_path / "images.lua").write_text(re.search(r"(?s)```lua fragment\n(.*?)```", guide)[1])
    for label in range(10):
        (tmp_path / f"train/{label}").mkdir(parents=True)
        shutil.copy(ROOT / "docs/images/batch.jpg", tmp_path / f"train/{label}")
    blocks = re.findall(r"(?s)```python\n(.*?)```", guide)
    assert len(blocks) == 4
    (tmp_path / "guide.py").write_text("".join(blocks))
    run([sys.executable, "guide.py"], cwd=tmp_path)
