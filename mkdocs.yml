site_name: pymc_pathspace
site_description: Bayesian inference on paths, for PyMC
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, toc.integrate]

extra_css: [site.css]

nav:
  - Getting started: index.md
  - Modelling:
      - Processes: processes.md
      - Grids: grids.md
      - Data assimilation: assimilation.md
      - SPDEs: spde.md
      - Coming from PyMC: migrating.md
  - Sampling:
      - Samplers: samplers.md
      - Diagnostics: diagnostics.md
      - Refinement: refinement.md
      - Studies: studies.md
  - Background:
      - The method: method.md
      - Calibration: calibration.md
      - Performance: performance.md
      - Limits: limits.md
      - Architecture: architecture.md
  - API reference: api.md

validation:
  omitted_files: warn
  anchors: warn

hooks: [docs/mathml.py]

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # The docstrings leave out the parameters that another function describes.
            docstring_options: {warnings: false}
            filters: ["!^_"]
            heading_level: 3
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
