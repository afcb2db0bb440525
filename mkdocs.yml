site_name: dolmpi
use_directory_urls: false # so that the built pages also open from the disk
watch: [dolmpi, README.md, CONTRIBUTING.md]
hooks: [docs/site/pages.py]

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/arguments.py]
            docstring_section_style: list
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            show_bases: false
            show_labels: false
            show_source: false
            members_order: source
            inherited_members: true
            filters: ["!^_", "!^(blank|recording|value)$"]

nav:
  - Overview: README.md
  - Tutorials:
      - docs/tutorial-tables.md
      - docs/tutorial-slow-link.md
      - docs/tutorial-algorithm.md
  - Runs:
      - docs/running.md
      - docs/algorithms.md
      - docs/sweeps.md
      - docs/report.md
  - Tables:
      - docs/estimators.md
      - docs/data.md
      - docs/problems.md
  - PyTorch:
      - docs/own-loop.md
      - docs/pytorch.md
      - docs/objectives.md
  - Other problems:
      - docs/custom.md
      - docs/games.md
      - docs/papers.md
  - Networks:
      - docs/networks.md
      - docs/slow-links.md
      - docs/stragglers.md
  - Long jobs:
      - docs/cluster.md
      - docs/checkpoints.md
      - docs/run-folder.md
  - Project:
      - docs/performance.md
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
  - Reference:
      - docs/reference.md
