version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - nilerr
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  exclusions:
    presets:
      - std-error-handling
  settings:
    errcheck:
      exclude-functions:
        # These keep their first error, which Flush returns.
        - (*bufio.Writer).Write
        - (*bufio.Writer).WriteByte
        - (*bufio.Writer).WriteString
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
