name: bihrl
channels:
  - conda-forge
dependencies:
  - python=3.12
  - arviz=1.3.0
  - arviz-base=1.3.0
  - arviz-plots=1.3.1
  - arviz-stats=1.3.2
  - cloudpickle=3.1.2
  - distributed=2026.8.0
  - filelock=4.2.0
  - h5netcdf=1.8.1
  - h5py=3.16.0
  - jinja2=3.1.6
  - matplotlib-base=3.11.2
  - networkx=3.7
  - numba=0.68.0
  - numpy=2.5.4
  - openpyxl=3.1.5
  - pandas=3.0.6
  - platformdirs=4.13.0
  - pooch=1.9.0
  - psutil=7.2.2
  - pyarrow=25.0.0
  - pydantic=2.14.1
  - pyproj=3.8.0
  - rich=15.0.0
  - scipy=1.18.1
  - shapely=2.2.0
  - typer=0.27.3
  - xarray=2026.9.0
  # Development
  - mypy=1.20.0
  - pip=26.2.1
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - ruff=0.16.9
  - setuptools=84.0.0
  - pip:
      # From PyPI: conda-forge's solver pairs ArviZ 1 with PyMC 5, which fails at import.
      - pymc==6.5.0
      - pytensor==3.4.1
      - gymnasium==1.4.0
      - pymdptoolbox==4.0b3  # a peer, for the tests and the benchmarks
      - -e .[dask,excel,gymnasium,parquet]
