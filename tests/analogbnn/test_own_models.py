import csv
import gzip
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import analogbnn
from analogbnn.digests import digest
from analogbnn.tasks.likelihoods import at_coverage
from analogbnn.tasks.scoring import auroc
from analogbnn.zoo.beijing import LEVEL, load_beijing
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.datasets.sources import Source, locate
from analogbnn.zoo.mnist import load_mnist
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.sst2 import load_sst2
from analogbnn.zoo.uci import load_uci

SMALL = "--inputs", 12, "--samples", 12
MODULE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, outputs=1):
        super().__init__()
        self.gru, self.head = nn.GRU(2, 6, batch_first=True), nn.Linear(6, outputs)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])

x = torch.randn(300, 3, 2, generator=torch.Generator().manual_seed(0))
y = x[:, -1, 0]
def of(model, y, **more):
    train = torch.utils.data.TensorDataset(x[:240], y[:240])
    return {"model": model, "train": train, "test": (x[240:].numpy(), y[240:]), **more}

def numbers(): return of(Net(), y, epochs=15, batch_size=32, learning_rate=0.03, shifted=5 * x)
def classes(): return of(Net(), y > 0)
def softmax(): return of(nn.Sequential(Net(2), nn.Softmax(1)), (y > 0).long())
def from_one(): return of(Net(2), (y > 0) + 1)
def misspelt(): return of(Net(), y, epocs=1)
def wrong_size(): return of(nn.Linear(5, 1), y)
def broken(): return 1 / 0
def bare(): return Net()

class Pair(Net):
    def forward(self, x):
        return super().forward(x), x[:, 0]

def unlearned(): return of(Pair(), 1000 + y, epochs=1)
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("mine", None)


@pytest.mark.slow
def test_a_users_function_is_trained_factorised_deployed_and_reported(module, run, tmp_path):
    summary = run("deploy", "--model", "mine:numbers", "--rank", "gru.hh_l0=2", "--analog", "gru", *SMALL)
    assert summary["software"]["rmse"] < 0.3 and summary["shifted"]["auroc"].keys() > {"software"}
    assert summary["placement"]["head"] == "digital, Bayesian" and summary["placement"]["gru.hh_l0.A"] == "analog"
    assert summary["cost"]["cells"] > summary["nearest"]["cost"]["cells"] == 3 * (2 * 18 + 2 * (6 + 18))
    assert summary["size"]["full_cost"]["cells"] >= 3 * (2 * 18 + 6 * 18)
    assert summary["held"]["comparisons"].keys() == {"software", "ideal device", "realistic chip"}
    page = (tmp_path / "out" / "report.html").read_text()
    assert all(
        text in page for text in ("of the multiply-adds: head", "Spectrum", "PAC-Bayes", "One draw for each input")
    )
    assert "ignores the inputs" not in page and "only the first" not in page


def test_outputs_that_are_left_out_and_a_network_that_learned_nothing_are_named(module, run, tmp_path, capsys):
    run("deploy", "--model", "mine:unlearned", *SMALL)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "returns 2 values, and only the first" in page and "ignores the inputs" in page
    assert capsys.readouterr().err.count("returns 2 values") == 1


def test_a_blind_guess_is_the_training_targets_distribution(module):
    numbers, classes = (find_model(f"mine.py:{name}").load(None) for name in ("numbers", "classes"))
    known, new = numbers.data.train.targets, numbers.data.test.targets
    guess = torch.distributions.Normal(known.mean(), known.std(correction=0))
    assert numbers.task.blind_nll(known.numpy(), new.numpy()) == pytest.approx(
        -guess.log_prob(new).mean().item(), rel=1e-5
    )
    known, new = classes.data.train.targets.float(), classes.data.test.targets.float()
    guess = torch.distributions.Bernoulli(known.mean())
    assert classes.task.blind_nll(known.numpy(), new.numpy()) == pytest.approx(
        -guess.log_prob(new).mean().item(), rel=1e-3
    )


def test_a_classifier_with_one_logit_is_two_classes(module):
    model = find_model("mine.py:classes")
    (task, data), network = model.load(None), model.build()
    test = data.test
    expected = nn.functional.binary_cross_entropy_with_logits(network(test.inputs)[:, 0], test.targets.float())
    torch.testing.assert_close(task.loss(network, test, len(test)).mean(), expected)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mine:softmax"], "leave out its softmax"),
        (["mine:from_one"], "one class from 0 to 1"),
        (["mine:misspelt"], "did you mean 'epochs'"),
        (["mine:wrong_size"], "running the model raised RuntimeError"),
        (["mine:broken"], "mine.py, line"),
        (["mine:bare"], "it must return"),
        (["nowhere:numbers"], "No module named 'nowhere'"),
        (["mine:numbers", "--data", "."], "no use for --data"),
        (["mine:numbers", "--analog", "gur"], "unknown layer 'gur'"),
        (["digits", "--rank", "head=11"], "layer 'head' cannot have rank 11"),
        (["digits", "--rank", "half"], "--rank takes"),
        (["digits", "--target", "y"], "takes no --target"),
        (["uci-energy", "--split", "20"], "split"),
        (["csv"], "needs --data, a file, and --target"),
    ],
)
def test_a_mistake_names_its_cause(module, refused, arguments, cause):
    assert cause in refused("deploy", "--model", *arguments)


def rows():
    rng = np.random.default_rng(0)
    sizes, kinds = rng.uniform(1, 9, 200).round(2), rng.choice(["red", "blue"], 200)
    body = [
        [k, size, kind, round(size + 3 * (kind == "red"), 2)]
        for k, (size, kind) in enumerate(zip(sizes, kinds, strict=True))
    ]
    return [["id", "size", "kind", "<b>price"], *body]


def table_task(path, lines, target="<b>price", **written):
    with path.open("w", newline="") as file:
        csv.writer(file, **written).writerows(lines)
    return find_model("csv", Options(data=path, target=target)).load(path)


@pytest.mark.filterwarnings("ignore:.*(only counts the rows|sums up)")
class TestTables:
    def test_a_table_trains_and_its_text_stays_text(self, run, tmp_path):
        table_task(tmp_path / "t.csv", rows())
        arguments = "--data", tmp_path / "t.csv", "--target", "<B>Price", "--epochs", 60, "--ideal"
        assert run("deploy", "--model", "csv", *arguments, *SMALL)["software"]["rmse"] < 0.5
        assert "<b>price" not in (tmp_path / "out" / "report.html").read_text()

    def test_a_table_as_people_save_it_is_the_same(self, tmp_path):
        header, *body = rows()
        body = [
            [k, str(size).replace(".", ","), kind.upper() if k % 2 else f" {kind}\n", f"{price} €".replace(".", ",")]
            for k, size, kind, price in body
        ]
        typed = table_task(
            tmp_path / "typed.csv",
            [["Prices"], [], header, ["", "-", "", "$"], *body[:9], [""] * 4, *body[9:], ["Total", 900, "", 1300]],
            delimiter=";",
        )
        clean = table_task(tmp_path / "clean.csv", rows())
        assert digest([typed.data]) == digest([clean.data]) and clean.data.train.inputs.shape == (140, 3)
        assert isinstance(table_task(tmp_path / "clean.csv", rows(), "kind").task, analogbnn.Classification)

    @pytest.mark.parametrize(
        ("row", "cause"),
        [([50, "big", "red", 1], "line 52: 'big' in column 2 'size'"), ([50, 1, "red", "dark", 1], "line 52 has more")],
    )
    def test_a_damaged_row_is_named(self, tmp_path, row, cause):
        with pytest.raises(ValueError, match=cause):
            table_task(tmp_path / "t.csv", [*rows()[:51], row, *rows()[52:]])

    def test_gaps_are_reported(self, tmp_path):
        lines = rows()
        lines[30][1] = lines[40][3] = ""
        with (
            pytest.warns(UserWarning, match="1 gaps"),
            pytest.warns(UserWarning, match="1 rows with no target, from line 41"),
        ):
            assert table_task(tmp_path / "t.csv", lines).data.train.inputs.isfinite().all()


def test_auroc_is_scikit_learns_and_withholding_drops_the_doubtful():
    usual, shifted = np.random.default_rng(0).poisson([[2], [3]], (2, 50))
    found = auroc(usual, shifted)
    assert found == pytest.approx(roc_auc_score([0] * 50 + [1] * 50, [*usual, *shifted]))
    assert at_coverage(np.array([9.0, 1, 2, 3, 6]), np.array([5, 1, 2, 3, 4])) == 3


def test_idx_files_are_read_and_a_short_one_is_refused(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(24, 28, 28), dtype=np.uint8)
    for part in ("train", "t10k"):
        content = np.array([0x803, 24, 28, 28], ">u4").tobytes() + images.tobytes()
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
        (tmp_path / f"{part}-labels.idx1-ubyte").write_bytes(np.array([0x801, 24], ">u4").tobytes() + bytes([7] * 24))
    np.testing.assert_allclose(load_mnist(tmp_path).validation.inputs, images[22:].reshape(2, -1) / 255, rtol=1e-6)
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(content[:-1]))
    with pytest.raises(ValueError, match=r"t10k-images.*cut short"):
        load_mnist(tmp_path)


@pytest.mark.real_data
def test_the_data_sets_follow_their_protocols():
    hours = load_beijing(None).test
    assert (hours.inputs[:, -1, :1] * LEVEL - hours.targets).abs().mean() == pytest.approx(11.96, abs=0.005)
    words = load_sst2(None)
    assert (len(words.train) + len(words.validation), len(words.test)) == (67_349, 872)
    rng = np.random.RandomState(1)
    order = [rng.permutation(1030) for _ in range(4)][3]

    table = np.loadtxt(locate(Source("uci", "", {}), None) / "concrete.txt")
    np.testing.assert_allclose(load_uci("concrete", None, 3).test.targets[:, 0], table[order[927:], -1], rtol=1e-6)


@pytest.mark.real_data
def test_low_rank_mnist_reaches_97_percent_with_15x_fewer_parameters(run):
    summary = run("deploy", "--model", "mnist", "--rank", 25, "--ideal", *SMALL)
    assert summary["size"]["full_parameters"] == 4_788_010 > 15 * summary["size"]["parameters"]
    assert min(summary[side]["accuracy"] for side in ("software", "analog")) > 0.97


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "score", "worst"), [("sst2", "nll", 0.68), ("beijing", "mae", 13), ("uci-energy", "rmse", 3)]
)
def test_a_short_training_learns(run, monkeypatch, name, score, worst):
    whole = find_model(name)

    def smaller(given):
        problem = whole.load(given)
        parts = {part: getattr(problem.data, part).sample(300, 0) for part in ("validation", "test")}
        return problem._replace(data=replace(problem.data, **parts))

    monkeypatch.setattr("analogbnn.zoo.catalogue._named", lambda *_: replace(whole, load=smaller))
    assert (
        run("deploy", "--model", name, "--epochs", 60 if "uci" in name else 1, "--ideal", *SMALL)["software"][score]
        < worst
    )
