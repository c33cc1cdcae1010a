site_name: Embedding recommenders in JAX
site_dir: runs/site
# So that the built site opens from the disk too.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - def_list
  - tables
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            show_if_no_docstring: true
            merge_init_into_class: true
            separate_signature: true
            members_order: source
            filters: ["!^_"]
            docstring_style: null
            extensions: [docs/docstrings.py]

nav:
  - Home: index.md
  - Guide:
      - guide/concepts.md
      - Tutorials:
          - guide/tutorial-averages.md
          - guide/tutorial-fairness.md
          - guide/tutorial-own-model.md
      - guide/reading.md
      - Embedding tables:
          - guide/consistency.md
          - guide/queries.md
          - guide/repair.md
          - guide/simulation.md
      - Recommenders:
          - guide/protomf.md
          - guide/evaluating.md
          - guide/inclusion.md
          - guide/serving.md
          - guide/prototypes.md
          - guide/updating.md
          - guide/service.md
          - guide/comparing.md
          - guide/sweeps.md
          - guide/extending.md
      - guide/notebooks.md
      - guide/scaling.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/api.md
      - reference/formats.md
      - reference/equations.md
      - CHANGELOG.md
  - Results:
      - results/accuracy.md
      - results/prototypes.md
      - results/speed.md
      - results/queries.md
      - results/repair.md
      - results/inclusion.md
      - results/updates.md
      - results/paper.md
      - results/study.md
      - results/checks.md
