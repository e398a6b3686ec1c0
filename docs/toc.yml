root: README
subtrees:
  - caption: Guides
    entries:
      - file: docs/install
      - file: docs/accelerate
      - file: docs/serw
      - file: docs/label-propagation
      - file: docs/embeddings
      - file: docs/scaling
      - file: docs/deployment
  - caption: Reference
    entries:
      - file: docs/api
      - file: docs/benchmarks
        entries:
          - glob: benchmarks/results/*
      - file: CHANGELOG
      - file: docs/contributing
