site_name: rudder_gym
strict: true
theme:
  name: readthedocs
hooks: [docs/site_links.py]
exclude_docs: |
  /site_links.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Start: index.md
  - Concepts: concepts.md
  - Guides:
      - From an env: training.md
      - From demonstrations: demonstrations.md
      - From logs: logs.md
      - Recipes: recipes.md
      - When say stays at 0: no-say.md
  - Topics:
      - Pictures: pictures.md
      - MineRL, Crafter and Minari: minerl.md
      - Beliefs: beliefs.md
      - Key-chest: key-chest.md
      - A model of your own: own-model.md
  - Reference:
      - Models: models.md
      - Glossary: glossary.md
      - API: api.md
      - Development: development.md
      - Changelog: CHANGELOG.md
  - Benchmarks:
      - Agents: benchmarks/agents.md
      - MuJoCo at full length: benchmarks/mujoco.md
      - Late by nature: benchmarks/late.md
      - Replication: benchmarks/replication.md
      - Credit: benchmarks/credit.md
      - Demonstrations: benchmarks/demonstrations.md
      - Logs: benchmarks/logs.md
      - Pictures: benchmarks/pictures.md
      - Speed: benchmarks/speed.md
      - Key-chest: benchmarks/key-chest.md
      - Beliefs: benchmarks/beliefs.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            inherited_members: true
            members: false
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_options:
              warn_missing_types: false
