# An example for .github/workflows. In your own repository, name the action as OWNER/rbolt/integrations/github@REF.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  release:
    runs-on: ubuntu-latest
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
      - uses: actions/upload-artifact@v4
        with:
          name: primes
          path: primes
