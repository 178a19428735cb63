# Run this with `make dist`, which sets the variables and the platforms. It only builds: a workflow publishes.
version: 2
project_name: kube-auth-exporter

builds:
  - main: ./cmd/kube-auth-exporter
    targets: [PLATFORMS]
    env: [CGO_ENABLED=0]
    # Go's own stamp and the branch differ between two clones of one commit.
    flags: [-trimpath, -buildvcs=false]
    mod_timestamp: "{{ .Env.EPOCH }}"
    ldflags:
      - -s -w
      - -X github.com/prometheus/common/version.Version={{ .Env.VERSION }}
      - -X github.com/prometheus/common/version.Revision={{ .Env.REVISION }}
      - -X github.com/prometheus/common/version.BuildDate={{ .Env.DATE }}

archives:
  - id: binaries
    name_template: &name "{{ .ProjectName }}-{{ .Env.VERSION }}.{{ .Os }}-{{ .Arch }}"
    wrap_in_directory: *name
    # A fixed owner, mode and time make a commit's archives the same everywhere.
    builds_info: {owner: root, group: root, mode: 0755}
    files:
      - {src: LICENSE, info: &file {owner: root, group: root, mode: 0644, mtime: "{{ .Env.MTIME }}"}}
      - {src: README.md, info: *file}
      - {src: deploy/systemd/kube-auth-exporter.service, strip_parent: true, info: *file}
  # Not `helm package`, which writes the clock's time into the archive.
  - id: chart
    meta: true
    formats: [tgz]
    name_template: "{{ .ProjectName }}-{{ .Env.CHART_VERSION }}"
    files:
      - {src: deploy/helm/kube-auth-exporter, dst: kube-auth-exporter, info: *file}

sboms:
  - artifacts: binary
    documents: ["{{ .ProjectName }}-{{ .Env.VERSION }}.{{ .Os }}-{{ .Arch }}.cdx.json"]
    cmd: sbom.sh
    args: [$artifact, $document, "{{ .Env.VERSION }}"]

checksum:
  name_template: sha256sums.txt

krews:
  # kubectl finds a plugin by its file's name, which krew gives it.
  - name: auth-exporter
    ids: [binaries]
    short_description: Find why cluster components are refused
    description: Says whether the parts of a Kubernetes cluster can still log in and do their work.
    url_template: "{{ .Env.DIST_URL }}/{{ .ArtifactName }}"
    skip_upload: true

snapshot:
  version_template: "{{ .Env.SEMVER }}"
changelog:
  disable: true
release:
  disable: true
