"""BARNN (arXiv 2501.18665): its networks, data, tasks and panels."""
