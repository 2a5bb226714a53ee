site_name: gpuledger
site_dir: dist/site
use_directory_urls: false
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/build/hooks.py]
exclude_docs: /build/

theme:
  name: material
  font: false  # Or each reader's browser would ask Google for one.
  palette: {primary: blue grey}
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight]
extra_css: [style.css]
extra_javascript: [search.js]
plugins:
  - search: {pipeline: [trimmer]}  # The default drops words such as `after` and `why`, which are our fields and commands.
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: README.md
  - Getting started:
      - getting-started/sandbox.md
      - getting-started/tutorial.md
      - getting-started/install.md
      - getting-started/kustomize.md
      - getting-started/roll-out.md
      - getting-started/alternatives.md
  - Concepts:
      - concepts/queue.md
      - concepts/sharing.md
      - concepts/ledger.md
  - Tasks:
      - tasks/quotas.md
      - tasks/plan.md
      - tasks/follow-a-run.md
      - tasks/groups.md
      - tasks/prices.md
      - tasks/reports.md
      - tasks/gpu-use.md
      - tasks/query.md
      - tasks/site.md
      - tasks/upgrade.md
  - Integrations:
      - integrations/engines.md
      - integrations/metaflow.md
      - integrations/flyte.md
      - integrations/aws-batch.md
      - integrations/prometheus.md
      - integrations/gitops.md
      - integrations/schedulers.md
      - integrations/dra.md
  - Troubleshooting:
      - troubleshooting/pods.md
      - troubleshooting/operator.md
      - troubleshooting/ledger.md
      - troubleshooting/alerts.md
  - Reference:
      - reference/gpuquota.md
      - reference/rules.md
      - reference/placement.md
      - reference/commands.md
      - reference/output.md
      - reference/chart.md
      - reference/metrics.md
      - reference/sql.md
      - reference/pods.md
      - reference/hardware.md
      - reference/cost.md
      - reference/replay.md
      - reference/site.md
      - reference/security.md
      - reference/performance.md
      - reference/glossary.md
      - CHANGELOG.md
  - Development:
      - CONTRIBUTING.md
      - development/architecture.md
      - development/testing.md
