site_name: FedMental
site_description: What it costs to protect mental health data, and what that protects.
site_dir: build/site
strict: true
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [site.css]
hooks: [docs/tools/source_links.py]
exclude_docs: tools/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tutorials:
      - tutorials/method.md
      - tutorials/posts.md
      - tutorials/surveys.md
  - How-to guides:
      - how-to/training.md
      - how-to/extending.md
      - how-to/own-data.md
      - how-to/studies.md
      - how-to/lightning.md
      - how-to/split.md
      - how-to/audit.md
      - how-to/decisions.md
      - how-to/gpu.md
      - how-to/drafting.md
      - how-to/statistics.md
      - how-to/transfer.md
      - how-to/handing-on.md
      - how-to/sites.md
      - how-to/deployment.md
  - Explanations:
      - explanation/epsilon.md
      - explanation/privacy.md
      - explanation/models.md
      - explanation/protection.md
      - explanation/papers.md
      - explanation/results.md
      - explanation/speed.md
  - Reference:
      - reference/commands.md
      - reference/options.md
      - reference/python.md
      - reference/posts.md
      - reference/surveys.md
      - reference/runs.md
      - reference/reports.md
      - reference/glossary.md
