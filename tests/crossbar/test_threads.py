import threading

import pytest
import torch
from torch import nn

import analogbnn
import devices
from crossbar import Hardware
from crossbar.threads import side_by_side


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_jobs_run_at_once_and_come_back_in_order_with_the_callers_gradient_mode():
    both = threading.Barrier(2, timeout=60)

    def job(item):
        both.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    with torch.no_grad():
        assert [*side_by_side(job, range(4))] == [(item, 1, False) for item in range(4)]


def test_a_failure_reaches_the_caller_and_later_threads_get_torchs_count():
    with pytest.raises(ZeroDivisionError):
        [*side_by_side(lambda item: 1 / item, [1, 0, 2])]
    counts = [torch.get_num_threads()]
    later = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
    later.start()
    later.join()
    assert counts == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("optimise", [False, True])
def test_a_seed_gives_one_chip_on_one_thread_and_on_two(optimise, monkeypatch):
    monkeypatch.setattr("analogbnn.deployment.deployment_plan._FEWEST_WEIGHTS_FOR_THREADS", 0)
    torch.manual_seed(0)
    network, x = nn.Sequential(nn.Linear(300, 400), nn.ReLU(), nn.Linear(400, 300)), torch.randn(200, 300)
    outputs = []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        chip = analogbnn.deploy(network, devices.load("pcm"), Hardware(), x, optimise=optimise)
        torch.set_num_threads(1)
        outputs.append(chip(x[:5]))
    assert torch.equal(*outputs)
