#!/bin/sh
# Usage: dist.sh DIRECTORY VERSION OS/ARCH...
# Writes an archive for each platform, their checksums, and a krew manifest
# that expects them under $DIST_URL. Needs GNU tar.
set -eu
cd "$(dirname "$0")/.."
mkdir -p "$1"
out=$(cd "$1" && pwd) version=$2
shift 2

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
for platform in "$@"; do
	name=kube-auth-exporter-$version.${platform%/*}-${platform#*/}
	GOOS=${platform%/*} GOARCH=${platform#*/} make -s build VERSION="$version" BINARY="$stage/$name/kube-auth-exporter"
	cp LICENSE README.md deploy/systemd/kube-auth-exporter.service "$stage/$name"
	# Fixed order, owner and time make a commit's archives the same everywhere.
	tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX \
		--mtime="@$(git log -1 --format=%ct 2>/dev/null || echo 0)" -I 'gzip -n' -cf "$out/$name.tar.gz" "$name"
done
cd "$out"
sha256sum "kube-auth-exporter-$version".*.tar.gz >sha256sums.txt

# kubectl finds a plugin by its file's name, which krew gives it.
cat >auth-exporter.yaml <<EOF
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata: {name: auth-exporter}
spec:
  version: $(echo "$version" | grep -Ex 'v[0-9]+\.[0-9]+\.[0-9]+.*' || echo "v0.0.0-g$version")
  shortDescription: Find why cluster components are refused
  platforms:
EOF
for platform in "$@"; do
	name=kube-auth-exporter-$version.${platform%/*}-${platform#*/}
	cat >>auth-exporter.yaml <<EOF
    - selector: {matchLabels: {os: ${platform%/*}, arch: ${platform#*/}}}
      uri: ${DIST_URL:-https://example.invalid}/$name.tar.gz
      sha256: $(sha256sum "$name.tar.gz" | cut -d' ' -f1)
      bin: $name/kube-auth-exporter
EOF
done
