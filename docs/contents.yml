root: README
subtrees:
  - caption: Tutorials
    entries:
      - file: docs/deploying
      - file: docs/probe-station
      - file: docs/solve
  - caption: Guides
    entries:
      - file: docs/ideas
      - file: docs/learning
      - file: docs/real-chip
  - caption: Networks
    entries:
      - file: docs/pretrained
      - file: docs/own-networks
      - file: docs/study
      - file: docs/models
  - caption: Devices and chips
    entries:
      - file: docs/fitting
      - file: calibration_data/README
      - file: docs/hardware
      - file: docs/copies
  - caption: Methods
    entries:
      - file: docs/physics
      - file: docs/mapping
      - file: docs/statistics
      - file: docs/cost
  - caption: Other commands
    entries:
      - file: docs/sweeps
      - file: docs/shape
      - file: docs/aihwkit
  - caption: Figures
    entries:
      - file: docs/results
      - file: docs/speed
      - file: docs/validation
  - caption: Reference
    entries:
      - file: docs/install
      - file: docs/api
      - file: docs/docstrings
      - file: docs/formats
      - file: docs/extending
      - file: CHANGELOG
