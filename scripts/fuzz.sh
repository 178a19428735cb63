#!/usr/bin/env bash
# Runs each fuzz target in turn, since go test takes only one.
set -euo pipefail
duration=${1:?usage: scripts/fuzz.sh DURATION}
cd "$(dirname "${BASH_SOURCE[0]}")/.."

grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' internal | while IFS=: read -r file declaration; do
  echo "$file: ${declaration#func }"
  # Minimizing each new input would take most of the time.
  go test -run '^$' -fuzz "^${declaration#func }\$" -fuzztime "$duration" -fuzzminimizetime 20x "./${file%/*}" </dev/null
done
