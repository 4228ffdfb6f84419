site_name: retinaseg
site_dir: build/manual
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # It would load from the network.
hooks: [docs/site_files.py]
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - README.md
  - Contents: docs/README.md
  - Tutorials:
      - docs/tutorials/first_scan.md
      - docs/tutorials/wet_amd_study.md
      - docs/tutorials/own_model.md
  - How-to guides:
      - docs/how-to/segment.md
      - docs/how-to/study.md
      - docs/how-to/review.md
      - docs/how-to/label_maps.md
      - docs/how-to/gpu.md
      - docs/how-to/adapt.md
      - docs/how-to/training.md
      - docs/how-to/monai_label.md
      - docs/how-to/experiments.md
      - docs/how-to/python.md
      - docs/how-to/monai.md
      - docs/how-to/extending.md
  - Concepts:
      - docs/concepts/anatomy.md
      - docs/concepts/coordinates.md
      - docs/concepts/scans.md
      - docs/concepts/quality_control.md
      - docs/concepts/measurements.md
      - docs/concepts/method.md
      - docs/concepts/fluid_3d.md
      - docs/concepts/simulator.md
      - docs/concepts/architecture.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/api.md
      - docs/reference/settings.md
      - docs/reference/formats.md
      - docs/reference/manifest.md
      - docs/reference/data_lists.md
      - docs/reference/outputs.md
      - docs/reference/flags.md
      - docs/reference/report.md
      - docs/reference/exports.md
      - docs/results.md
      - docs/speed.md
      - bundles/sd_retinanet/docs/README.md
      - bundles/fluid_3d/docs/README.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
