"""CoDE-VAE (arXiv 2505.01134): its network, data, task and panel."""
