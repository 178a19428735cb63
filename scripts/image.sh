#!/bin/sh
# Usage: image.sh TAG [ARGUMENT=VALUE]...
# Builds the Dockerfile with whichever builder is installed.
set -eu
cd "$(dirname "$0")/.."
tag=$1
shift
for argument in "$@"; do
	set -- "$@" --build-arg "$argument"
	shift
done
for builder in docker podman buildah; do
	if command -v $builder >/dev/null; then
		exec $builder build -t "$tag" "$@" .
	fi
done
echo "Install docker, podman or buildah to build the image." >&2
exit 1
