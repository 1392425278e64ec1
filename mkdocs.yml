# `make docs` builds the manual into site/. `.venv/bin/mkdocs serve` shows it on loopback while you edit.
site_name: tpusystem
site_description: A Kubernetes operator for JAX on TPU slices
strict: true
# With this, the built pages also open straight from the disk.
use_directory_urls: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The theme would load its fonts from another host.
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # Anchors are then the same as on a Git host.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Start:
      - index.md
      - Tutorials:
          - tutorials/sandbox.md
          - tutorials/your-project.md
          - tutorials/gke.md
  - How to:
      - Run your code:
          - how-to/run-a-program.md
          - how-to/install-packages.md
          - how-to/send-files.md
          - how-to/pass-secrets.md
          - how-to/get-results.md
          - how-to/start-faster.md
          - how-to/use-a-notebook.md
          - how-to/use-the-python-client.md
          - how-to/plan-replicas.md
          - how-to/serve-a-model.md
          - how-to/move-from-jobset.md
      - Survive failures:
          - how-to/save-checkpoints.md
          - how-to/survive-a-lost-slice.md
          - how-to/resume-a-run.md
      - Find what is wrong:
          - how-to/find-why-a-run-is-stuck.md
          - how-to/debug-a-run.md
          - how-to/act-on-a-finding.md
          - how-to/check-a-slice.md
          - how-to/handle-bad-hardware.md
      - Manage many runs:
          - how-to/share-a-queue.md
          - how-to/run-a-sweep.md
          - how-to/chain-runs.md
          - how-to/use-the-dashboard.md
          - how-to/get-notified.md
      - Operate a cluster:
          - how-to/install.md
          - how-to/upgrade.md
          - how-to/add-storage.md
          - how-to/monitor.md
          - how-to/use-gitops.md
          - how-to/use-kueue.md
          - how-to/use-dynamic-slicing.md
  - Explanation:
      - explanation/concepts.md
      - explanation/blame.md
      - explanation/performance.md
      - explanation/what-is-tested.md
      - explanation/security.md
      - explanation/architecture.md
  - Reference:
      - Commands and fields:
          - reference/cli.md
          - reference/cli-conventions.md
          - reference/python.md
          - reference/spec.md
          - reference/status.md
          - reference/reasons.md
          - reference/limits.md
      - Systems and runs:
          - reference/systems.md
          - reference/runs.md
          - reference/uploads-and-packages.md
          - reference/results.md
          - reference/sessions.md
          - reference/queue.md
          - reference/replication.md
      - Failures:
          - reference/recovery.md
          - reference/checkpoints.md
          - reference/findings.md
          - reference/suspects.md
      - The cluster:
          - reference/chart.md
          - reference/permissions.md
          - reference/storage.md
          - reference/metrics.md
          - reference/notifications.md
      - Development:
          - reference/sandbox.md
          - reference/testing.md
          - reference/internals.md
