"""A network with low-rank posteriors, their covariance, and its PAC-Bayes bound."""

import torch

import analogbnn

model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
print(analogbnn.spectrum(model, plot="spectrum.png")["0"][15])  # the energy that rank 16 keeps

bnn = analogbnn.to_bayesian(model, std=0.01, rank={"0": 16, "2": 0.9})
print(analogbnn.weight_covariance(bnn[0], rows=[0, 0, 1], columns=[0, 1, 1]))
print(analogbnn.pac_bayes(bnn, empirical_risk=0.02, examples=50_000))
