#!/bin/sh
# Builds the Dockerfile without a registry or a daemon, on a builder image made
# from this machine's Go, and runs the chart's pods from the result.
set -eu
cd "$(dirname "$0")/.."
command -v buildah >/dev/null || { echo "Install buildah." >&2; exit 1; }
store=$(mktemp -d)
trap 'rm -rf "$store"' EXIT
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --storage-driver vfs --root "$store/root" --runroot "$store/run" "$@"; }

go mod download
base=$(buildah from scratch)
root=$(buildah mount "$base")
mkdir -p "$root/bin" "$root/tmp"
cp -L /bin/sh "$root/bin/"
ldd /bin/sh | grep -o '/[^ ]*' | xargs cp -L --parents -t "$root"
buildah config --env PATH=/goroot/bin:/bin --env GOMODCACHE=/modules --env GOCACHE=/cache --env GOPROXY=off "$base"
buildah commit -q "$base" localhost/builder >/dev/null

buildah build -q -t localhost/exporter --build-arg BUILDER=localhost/builder --build-arg VERSION=image-test --build-arg TARGETOS=linux \
	-v "$(go env GOROOT):/goroot:ro" -v "$(go env GOMODCACHE):/modules" -v "$(go env GOCACHE):/cache" . >/dev/null

container=$(buildah from localhost/exporter)
user=$(buildah inspect --format '{{.OCIv1.Config.User}}' localhost/exporter)
programs=$(cd "$(buildah mount "$container")" && find . -type f -perm /111)
echo "User $user; programs: $programs"
[ "$user $programs" = "65534:65534 ./bin/kube-auth-exporter" ]
buildah run "$container" kube-auth-exporter --version 2>&1 | grep 'version image-test'

scripts/tools.sh etcd kubectl helm bwrap kubernetes@1.34.3
LAB_IMAGE_ROOT=$(buildah mount "$container") go test -tags e2e -count=1 -run '^TestTheChartsPodsRun$' ./e2e
