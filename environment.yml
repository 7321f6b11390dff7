# conda env create -f environment.yml    (or: micromamba create -f environment.yml)
# For a GPU, change pytorch-cpu to pytorch-gpu.
name: rbi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch-cpu>=2.10
  - ipywidgets
  - jupyterlab
  - pip
  - pip:
      - ale-py>=0.12.1
      - cloudpickle>=3.0
      - gymnasium>=1.2
      - jinja2>=3.1
      - lz4>=4.3
      - matplotlib>=3.9
      - numpy>=2.0
      - pandas>=2.2.2
      - pillow>=10
      - psutil>=5.9
      - pyarrow>=16
      - pydantic>=2.11
      - pygame-ce>=2.5
      - rich>=13.7
      - safetensors>=0.5
      - tensorboard>=2.18
      - tomlkit>=0.13
      - typer>=0.26
