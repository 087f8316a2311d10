name: Systems
on: [push, pull_request]
permissions:
  contents: read
jobs:
  all-tests:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # Some tests run the released client.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: .ci/run
      - run: scripts/test -m long
  new-install:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install .
      - run: tff-fedavg train --output_dir=runs/first
      - run: tff-fedavg export --run_dir=runs/first --output_dir=bundle
      - name: Serve masked rounds on a table to a client that is installed alone
        run: python -m scripts.check_client
