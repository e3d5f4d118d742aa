# From the checkout: conda env create --file environment.yml && conda activate fedmental
name: fedmental
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
