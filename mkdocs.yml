site_name: jaxshape
theme:
  name: material
  font: false
exclude_docs: |
  *.py
  __pycache__/
nav:
  - Start: index.md
  - Guide: guide.md
  - In your model: models.md
  - Recipes: recipes.md
  - API reference: api.md
  - Porting: porting.md
  - Sharding and export: scaling.md
  - Performance: performance.md
  - On a GPU: gpu.md
  - Contributing: contributing.md
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            members_order: source
            heading_level: 3
            merge_init_into_class: false
            docstring_options:
              warn_missing_types: false
