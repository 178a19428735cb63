#!/usr/bin/env bash
# Links the tools that the tests need into .tools/. Downloads live in a
# per-user cache, so that a second clone costs nothing.
set -euo pipefail

usage="usage: scripts/tools.sh TOOL...
TOOL is etcd, kubectl, golangci-lint, helm, prometheus, promtool, alertmanager,
chromium, coredns, metrics-server, bwrap, goreleaser, syft, actionlint,
or kubernetes@VERSION, such as kubernetes@1.34.3."

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.tools
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kube-auth-exporter/tools

say() { printf 'tools: %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

# describe TOOL sets what the rest of the script knows of a tool:
#   version   the pinned version
#   fits      a pattern for the versions that will do as well
#   programs  what is linked into $dest
#   ask       the arguments that make a program print its version
#   conda     its conda-forge package, if any
#   debian    the Debian packages that may hold it, if any
#   gopkg     its Go package, if it is to be built from source
#   sources   where to look for it, in order
#   stamp     the linker's -X argument that gives it its version, up to the number
describe() {
  name=${1%%@*} programs=$1 dest=$tools/bin ask=--version conda='' debian='' gopkg=''
  sources='conda debian go release'
  stamp=github.com/prometheus/common/version.Version=
  case $1 in
  etcd) version=3.4.16 fits='3\.4\.(1[6-9]|[2-9][0-9])|3\.[56]\..*' conda=etcd ;;
  kubectl) version=1.34.3 fits='1\.34\..*' conda=kubernetes-client ask='version --client' ;;
  # Another version finds other faults, so only the pinned one fits.
  golangci-lint) version=2.12.2 fits=$version conda=golangci-lint ;;
  helm) version=3.19.0 fits='3\.(19|2[0-9])\..*' conda=kubernetes-helm ask='version --short' ;;
  prometheus) version=2.42.0 fits='(2\.(4[2-9]|5[0-9])|3\.[0-9]+)\..*' debian=prometheus ;;
  promtool) version=2.42.0 fits='(2\.(4[2-9]|5[0-9])|3\.[0-9]+)\..*' debian='promtool prometheus' ;;
  # Debian's build reads its templates from /usr/share, so it cannot run unpacked.
  alertmanager) version=0.28.1 fits='0\.(2[5-9]|[3-9][0-9])\..*' gopkg=github.com/prometheus/alertmanager/cmd/alertmanager ;;
  # What these two ask of the API server changes with their version.
  coredns) version=1.8.4 fits=$version conda=coredns ask=-version ;;
  metrics-server)
    version=0.8.1 fits=$version gopkg=sigs.k8s.io/metrics-server/cmd/metrics-server
    stamp=k8s.io/client-go/pkg/version.gitVersion=v
    ;;
  bwrap) version=0.11.1 fits='(0\.([89]|[1-9][0-9])|[1-9][0-9]*\.[0-9]+)\..*' conda=bubblewrap debian=bubblewrap ;;
  # Another version may write other bytes, or find other faults.
  goreleaser) version=2.11.2 fits=$version conda=goreleaser ;;
  syft) version=1.44.0 fits=$version conda=syft ;;
  actionlint) version=1.7.12 fits=$version conda=actionlint ;;
  chromium) version=any fits='.*' debian=chromium ;;
  *)
    if [[ ! $1 =~ ^kubernetes@([0-9]+\.[0-9]+\.[0-9]+)$ ]]; then
      say "unknown tool $1"
      echo "$usage" >&2
      exit 2
    fi
    version=${BASH_REMATCH[1]} fits=${BASH_REMATCH[1]} conda=kubernetes-server
    sources='conda release go' # The build takes 20 minutes of CPU.
    programs='kube-apiserver kube-controller-manager kube-scheduler kubeadm' dest=$tools/kubernetes/$version
    ;;
  esac
  store=$cache/$name-$version
}

# fitting PATH succeeds if that program runs and has a version that fits.
fitting() {
  local args=$ask found
  [[ $1 == */kubeadm ]] && args='version -o short'
  # shellcheck disable=SC2086 # args is a list of words
  found=$("$1" $args 2>&1) || return 1
  # conda-forge's golangci-lint and goreleaser do not know their versions, but their packages were pinned.
  [[ $1 == "$store"/* && $found =~ version\ \(devel\)|GitVersion:\ +v0\.0\.0- ]] && return
  [[ $found =~ [0-9]+\.[0-9]+\.[0-9]+ && ${BASH_REMATCH[0]} =~ ^($fits)$ ]]
}

# link_from DIRS links the tool's programs from a PATH-like list of directories,
# if all of them are there and fit.
link_from() {
  local program path paths=()
  for program in $programs; do
    path=$(PATH=$1 && type -P "$program") && fitting "$path" || return 1
    paths+=("$(readlink -f "$path")" "$dest/$program")
  done
  mkdir -p "$dest" || return 1
  set -- "${paths[@]}"
  while (($#)); do
    [[ $1 -ef $2 ]] || ln -sfn "$1" "$2" || return 1
    shift 2
  done
}

# Each from_* function fills $store/bin. They run as conditions, where set -e
# does not apply, so every step is chained.

from_conda() {
  [[ $conda ]] && have micromamba &&
    micromamba create -y -q -p "$store" --override-channels -c conda-forge "$conda=$version"
}

# Unpacks the package without installing it: that needs no root and starts no service.
from_debian() {
  [[ $debian ]] && have apt-get || return 1
  local package apt=(apt-get -qq -o "Dir::State::Lists=$cache/apt" -o Dir::Cache= -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$cache/apt/partial" "$store/bin" && flock "$cache/apt.lock" "${apt[@]}" update || return 1
  [[ $name == chromium ]] && { unpack_chromium "${apt[@]}"; return; }
  for package in $debian; do
    (cd "$store" && "${apt[@]}" download "$package") && break
  done
  dpkg -x "$store"/*.deb "$store" && rm "$store"/*.deb && ln -s "$store/usr/bin/$name" "$store/bin/$name"
}

# unpack_chromium APT... also takes the libraries and fonts that this machine
# lacks, and writes a launcher that finds them.
unpack_chromium() {
  local deb
  mkdir -p "$store/debs/partial" &&
    "$@" -o "Dir::Cache::Archives=$store/debs" -o Debug::NoLocking=1 -y --download-only --no-install-recommends \
      --reinstall install chromium chromium-common fonts-dejavu-core || return 1
  for deb in "$store"/debs/*.deb; do
    dpkg -x "$deb" "$store" && rm "$deb" || return 1
  done
  echo "<fontconfig><dir>$store/usr/share/fonts</dir><cachedir>$store/font-cache</cachedir>
    <alias><family>monospace</family><prefer><family>DejaVu Sans Mono</family></prefer></alias>
    <alias><family>system-ui</family><prefer><family>DejaVu Sans</family></prefer></alias></fontconfig>" >"$store/fonts.conf"
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q FONTCONFIG_FILE=%q exec %q "$@"\n' \
    "$(find "$store" -name '*.so*' -printf '%h\n' | sort -u | paste -sd:)" "$store/fonts.conf" "$store/usr/lib/chromium/chromium" >"$store/bin/chromium" &&
    chmod +x "$store/bin/chromium"
}

from_go() {
  [[ $name == kubernetes ]] && { build_kubernetes; return; }
  [[ $gopkg ]] && CGO_ENABLED=0 GOBIN=$store/bin go install -ldflags "-s -w -X $stamp$version" "$gopkg@v$version"
}

# build_kubernetes makes the programs as the tools of a module of their own.
# Kubernetes asks for its k8s.io libraries at v0.0.0, which stands for the
# release of the same patch.
build_kubernetes() (
  local kubernetes=k8s.io/kubernetes@v$version minor=${version#1.} flags='-s -w' library program stamp
  mkdir -p "$store/module" "$store/bin" && cd "$store/module" && go mod init lab || return 1
  for library in $(awk '$2 == "v0.0.0" { print $1 }' "$(go list -m -f '{{.GoMod}}' "$kubernetes")"); do
    go mod edit -replace "$library=$library@v0.$minor" || return 1
  done
  for program in $programs; do
    go mod edit -require "$kubernetes" -tool "k8s.io/kubernetes/cmd/$program" || return 1
  done
  for stamp in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
    flags+=" -X $stamp.gitVersion=v$version -X $stamp.gitMajor=1 -X $stamp.gitMinor=${minor%.*}"
  done
  CGO_ENABLED=0 go build -mod=mod -o "$store/bin" -gcflags all=-dwarf=false -ldflags "$flags" tool
)

# download URL SUMS_URL fetches a file into $store and checks its SHA-256.
download() {
  local file=$store/${1##*/} sum
  curl -fsSL -o "$file" "$1" && curl -fsSL -o "$file.sums" "$2" &&
    sum=$(sha256sum <"$file") || return 1
  grep -qF "${sum%% *}" "$file.sums" || { echo "$1 does not match its checksum" && return 1; }
}

# unpack URL SUMS_URL fetches an archive whose programs lie one directory deep.
unpack() {
  download "$1" "$2" && tar -xzf "$store/${1##*/}" -C "$store/bin" --strip-components=1
}

# unpack_program URL SUMS_URL fetches an archive that has the program at its top.
unpack_program() {
  download "$1" "$2" && tar -xzf "$store/${1##*/}" -C "$store/bin" "$name"
}

from_release() {
  local platform url program
  platform=linux-$(go env GOHOSTARCH) && mkdir -p "$store/bin" || return 1
  case $name in
  kubernetes | kubectl)
    for program in $programs; do
      url=https://dl.k8s.io/release/v$version/bin/${platform/-//}/$program
      download "$url" "$url.sha256" && install "$store/$program" "$store/bin" && rm "$store/$program" || return 1
    done
    ;;
  etcd)
    url=https://github.com/etcd-io/etcd/releases/download/v$version
    unpack "$url/etcd-v$version-$platform.tar.gz" "$url/SHA256SUMS"
    ;;
  golangci-lint)
    url=https://github.com/golangci/golangci-lint/releases/download/v$version/golangci-lint-$version
    unpack "$url-$platform.tar.gz" "$url-checksums.txt"
    ;;
  coredns)
    url=https://github.com/coredns/coredns/releases/download/v$version/coredns_${version}_${platform/-/_}.tgz
    download "$url" "$url.sha256" && tar -xzf "$store/${url##*/}" -C "$store/bin"
    ;;
  goreleaser)
    platform=${platform/amd64/x86_64}
    url=https://github.com/goreleaser/goreleaser/releases/download/v$version
    unpack_program "$url/goreleaser_Linux_${platform#*-}.tar.gz" "$url/checksums.txt"
    ;;
  syft | actionlint)
    [[ $name == syft ]] && program=anchore/syft || program=rhysd/actionlint
    url=https://github.com/$program/releases/download/v$version/${name}_$version
    unpack_program "${url}_${platform/-/_}.tar.gz" "${url}_checksums.txt"
    ;;
  helm)
    url=https://get.helm.sh/helm-v$version-$platform.tar.gz
    unpack "$url" "$url.sha256sum"
    ;;
  prometheus | promtool | alertmanager)
    program=${name/promtool/prometheus}
    url=https://github.com/prometheus/$program/releases/download/v$version
    unpack "$url/$program-$version.$platform.tar.gz" "$url/sha256sums.txt"
    ;;
  esac
}

# fetch fills the cache from the first source that works, and links from there.
fetch() (
  mkdir -p "$cache" && exec 9>"$store.lock" && flock 9 || return 1
  [[ -e $store/complete ]] && link_from "$store/bin" && return
  say "fetching $name $version"
  : >"$store.log"
  for source in $sources; do
    rm -rf "$store"
    if "from_$source" >>"$store.log" 2>&1 && link_from "$store/bin"; then
      touch "$store/complete"
      return
    fi
  done
  tail -n 15 "$store.log" >&2
  return 1
)

# linked succeeds if an earlier run dealt with this pin and its links still hold.
linked() {
  local program
  for program in $programs; do
    [[ -x $dest/$program ]] || return 1
  done
  [[ -e $dest/.$name.pin && $(<"$dest/.$name.pin") == "$version" ]]
}

if (($# == 0)); then
  echo "$usage" >&2
  exit 2
fi

status=0
for tool; do
  describe "$tool"
  if linked; then
    continue
  elif link_from "$PATH" || fetch; then
    echo "$version" >"$dest/.$name.pin"
  else
    say "cannot get $name $version. Put version $version of ${programs// /, } on PATH and run this again."
    [[ $conda ]] && say "With micromamba on PATH, this script installs conda-forge's $conda=$version itself."
    [[ $debian ]] && say "On Debian, it is in the package ${debian##* }."
    status=1
  fi
done
exit $status
