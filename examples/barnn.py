"""BARNN around a network that takes a state to the next, in software and on a chip."""

import torch
from torch import nn

import analogbnn
import crossbar
import devices

step = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 4))  # a state to the next
barnn = analogbnn.Barnn(step, encoder=nn.Linear(4, 8), features=8, relative_std=0.2)
states, following = torch.randn(2, 64, 4)

predicted, kl = barnn.step(states)  # the batch holds states of one time
loss = ((predicted - following).square().sum(1) / (2 * 0.1**2) + kl).mean()  # an observation noise of 0.1

chip = analogbnn.deploy(barnn, devices.load("mtj"), crossbar.Hardware(), calibration=states)
task = analogbnn.Forecasting(horizon=10, noise=0.1)
print(task.rollout(chip, states).shape, analogbnn.compare(barnn, chip, states, 20, task).outputs.verdict)
