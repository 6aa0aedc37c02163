version: "2"
run:
  build-tags: [faults, fulldisk, harnesses, netns, powercut, slow, tools]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, durationcheck, errorlint, intrange, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    misspell:
      ignore-rules: [cancelled, signalled]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
        - name: error-naming
        - name: error-strings
        - name: exported
        - name: package-comments
        - name: receiver-naming
        - name: unreachable-code
        - name: var-naming
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
