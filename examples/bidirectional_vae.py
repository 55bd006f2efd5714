"""A bidirectional VAE: its loss, and images that a chip generates."""

import torch
from torch import nn

import analogbnn
import crossbar
import devices

encoder = nn.Sequential(nn.Conv2d(1, 4, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(64, 6))
vae = analogbnn.to_bayesian(analogbnn.BidirectionalVAE(encoder, (1, 8, 8), cells=4), std=0.003)
images = torch.rand(32, 1, 8, 8).round()

loss = analogbnn.Autoencoding(objective="iwae").objective_of(vae, images, examples=5000).mean()
chip = analogbnn.deploy(vae, devices.load("mtj"), crossbar.Hardware(), calibration=images)
print(loss.item(), chip.generate(3).shape)
