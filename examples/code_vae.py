"""CoDE-VAE: its loss, and one modality from another on a chip."""

import torch
from torch import nn

import analogbnn
import crossbar
import devices

widths, size = (5, 3), 2  # of each modality, and of the latent
encoders, decoders = [nn.Linear(n, 2 * size) for n in widths], [nn.Linear(size, n) for n in widths]
vae = analogbnn.to_bayesian(analogbnn.CodeVAE(encoders, decoders, widths, size, rho=0.4), std=0.003)
x = torch.randn(32, sum(widths))  # the modalities side by side, standardised

loss = analogbnn.Multimodal().objective_of(vae, x).mean()
chip = analogbnn.deploy(vae, devices.load("mtj"), crossbar.Hardware(), calibration=x)
print(loss.item(), chip(x, present=[0])[:, 5:].shape)  # the second modality, from the first
