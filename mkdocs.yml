site_name: keras_datamodule
site_description: The data layer for Keras
use_directory_urls: false
strict: true
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [README.md, keras_datamodule]
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight, toc.integrate]
  palette: {primary: red}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["docs/hooks.py:SharedArguments"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_", "!^make_kind$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guides:
      - guides/forecast.md
      - guides/sensors.md
      - guides/table.md
      - guides/rank.md
      - guides/recommend.md
      - guides/fine-tune.md
      - guides/own-data.md
      - guides/ship.md
      - guides/scale-out.md
      - guides/own-loop.md
  - Kinds of data:
      - timeseries.md
      - windows.md
      - records.md
      - streaming.md
      - ranking.md
      - interactions.md
      - text.md
      - fine-tuning.md
      - subclassing.md
  - Train and ship:
      - reference.md
      - evaluation.md
      - resuming.md
      - serving.md
      - scaling-out.md
      - cluster.md
      - command.md
  - Reading data:
      - files.md
      - times.md
      - features.md
  - Reference:
      - api/index.md
      - api/functions.md
      - api/features.md
      - api/datamodule.md
      - api/timeseries.md
      - api/windows.md
      - api/records.md
      - api/ranking.md
      - api/interactions.md
      - api/text.md
      - api/translation.md
      - api/language-models.md
      - api/tagging.md
      - api/chat.md
      - api/masked.md
      - api/kinds.md
  - Coming from:
      - upgrading.md
      - from-timeseries-dataset.md
      - from-tf-ranking.md
      - from-opennmt.md
      - from-texar.md
      - from-twml.md
      - from-lightning.md
  - Project:
      - performance.md
      - architecture.md
      - CONTRIBUTING.md
