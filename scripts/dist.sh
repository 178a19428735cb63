#!/bin/sh
# Usage: dist.sh DIRECTORY VERSION OS/ARCH...
# Runs GoReleaser for `make dist`, and copies the release's files to DIRECTORY.
set -eu
cd "$(dirname "$0")/.."
out=$1 VERSION=$2
shift 2

CHART_VERSION=$(cat VERSION)
# krew takes only a semantic version.
SEMVER=$(echo "${VERSION#v}" | grep -Ex '[0-9]+\.[0-9]+\.[0-9]+.*' || echo "0.0.0-g$VERSION")
EPOCH=$(git log -1 --format=%ct 2>/dev/null || echo 0)
MTIME=$(date -u -d "@$EPOCH" +%Y-%m-%dT%H:%M:%SZ)
export VERSION CHART_VERSION SEMVER EPOCH MTIME
export REVISION="${REVISION:-}" DATE="${DATE:-}" DIST_URL="${DIST_URL:-https://example.invalid}"

# GoReleaser takes neither its platforms nor its directory from a variable, and wants that directory empty.
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
{
	sed "s/\[PLATFORMS\]/[$(echo "$*" | tr '/ ' '_,')]/" .goreleaser.yaml
	echo "dist: '$stage/dist'"
} >"$stage/config.yaml"

# A snapshot needs no tag and no remote, and publishes nothing.
PATH=$PWD/.tools/bin:$PWD/scripts:$PATH goreleaser release --snapshot --config "$stage/config.yaml"

mkdir -p "$out"
while read -r _ file; do
	cp "$stage/dist/$file" "$out"
done <"$stage/dist/sha256sums.txt"
cp "$stage/dist/sha256sums.txt" "$out"
# GoReleaser leaves the archive's directory out of bin, where krew needs it. The uri on the next line names it.
sed -E '/ bin: /{N;s|bin: (.*\n.*/(.*)\.tar\.gz)$|bin: \2/\1|;}' \
	"$stage/dist/krew/auth-exporter.yaml" >"$out/auth-exporter.yaml"
