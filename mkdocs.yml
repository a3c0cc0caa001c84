site_name: aioiter
site_dir: build/site
strict: true
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/_hooks.py]
exclude_docs: "_hooks.py\n__pycache__/"
markdown_extensions: [tables, pymdownx.superfences]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            members_order: source
            filters: ["!^_"]

nav:
  - index.md
  - Guide:
      - basics.md
      - folders.md
      - splitting.md
      - training.md
      - text.md
      - faces.md
      - service.md
      - remote.md
      - your-data.md
      - resuming.md
      - many-machines.md
      - extending.md
      - mxnet.md
  - Look up:
      - api.md
      - api-mx.md
      - cli.md
      - formats.md
      - performance.md
      - architecture.md
