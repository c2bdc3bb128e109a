# An example for .github/workflows. In your own repository, name the action as OWNER/rbolt/integrations/github@REF.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  release:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: cc -O2 integrations/primes.c -Wl,--emit-relocs -o primes
      - name: Train, optimize and verify
        uses: ./integrations/github
        with:
          binary: primes
          train: "{} 100000"
          min-coverage: "95"
      - name: Test the result
        run: test "$(./primes 100)" = 25
      # An artifact does not keep a file's mode, and each job of the matrix needs a name of its own for it.
      - name: Pack
        run: tar -cf primes.tar primes
      - uses: actions/upload-artifact@v4
        with:
          name: primes-${{ matrix.runner }}
          path: primes.tar
