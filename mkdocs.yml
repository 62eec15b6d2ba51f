site_name: ampkit
theme: readthedocs
strict: true
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            show_root_heading: true
            show_source: false
            members_order: source
nav:
  - Getting started: index.md
  - Choosing a model and solver: choosing.md
  - Recovery: recovery.md
  - Reading a result: results.md
  - Structured matrices: structured.md
  - The command line: cli.md
  - Files: files.md
  - Large matrices and Dask: large.md
  - Models: models.md
  - Networks: networks.md
  - Images and MRI: images.md
  - Shared support: rows.md
  - JAX, PyTorch and CuPy: devices.md
  - Batches and stacks: batches.md
  - scikit-learn: sklearn.md
  - Theory: theory.md
  - General AMP: general.md
  - Experiments: experiments.md
  - Reproducing the papers: reproduce.md
  - Moving from other packages: migrating.md
  - Extending: extending.md
  - Mathematics: mathematics.md
  - Architecture: architecture.md
  - Performance: performance.md
  - API reference: api.md
