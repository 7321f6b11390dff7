site_name: rbi
site_description: A reinforcement-learning research harness with one learner and many actors.

theme:
  name: readthedocs
  navigation_depth: 3

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

# The theme keeps each table cell on one line, and many of ours hold sentences.
extra_css:
  - tables.css

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Coming from SB3: coming-from.md
  - Architecture: architecture.md
  - How-to guides:
      - how-to/install.md
      - how-to/train.md
      - how-to/configure.md
      - how-to/environments.md
      - how-to/actions.md
      - how-to/monitor.md
      - how-to/diagnose.md
      - how-to/compare.md
      - how-to/paper.md
      - how-to/trained-agents.md
      - how-to/vector-environments.md
      - how-to/several-agents.md
      - how-to/python.md
      - how-to/callbacks.md
      - how-to/curriculum.md
      - how-to/own-algorithm.md
      - how-to/whole-algorithm.md
      - how-to/data-sets.md
      - how-to/estimate.md
      - how-to/hardware.md
      - how-to/ray.md
      - how-to/thin-clients.md
  - Algorithms:
      - Overview: algorithms/index.md
      - algorithms/rbi.md
      - algorithms/q-learning.md
      - algorithms/on-policy.md
      - algorithms/actor-critics.md
      - algorithms/methods.md
      - algorithms/from-data.md
      - algorithms/options.md
      - algorithms/presets.md
  - Results:
      - results/atari.md
      - results/small-tasks.md
      - results/self-play.md
      - results/methods.md
      - results/packages.md
      - results/safety.md
      - results/bounds.md
      - results/speed.md
      - results/distributed.md
      - results/stress-tests.md
  - Reference:
      - Command line: reference/cli.md
      - Config keys: reference/config.md
      - Python API: reference/api.md
      - reference/algorithm-api.md
      - reference/logs.md
      - reference/reliability.md
      - reference/formats.md
      - reference/stability.md
      - reference/glossary.md
