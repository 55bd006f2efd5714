"""The bidirectional VAE (arXiv 2505.16074): its network, task and panel."""
