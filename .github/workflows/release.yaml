# This workflow is linted, and has never run. docs/development.md lists its settings.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

jobs:
  test:
    permissions:
      contents: read
    uses: ./.github/workflows/test.yaml

  # The build tools run here, away from the credentials that publish.
  dist:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the tag and the settings
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_PATH: ${{ vars.REGISTRY_PATH }}
        run: |
          : "${REGISTRY:?set this repository variable}" "${REGISTRY_PATH:?set this repository variable}"
          [ "$GITHUB_REF_NAME" = "v$(cat VERSION)" ] || { echo "The tag must be v$(cat VERSION)." >&2; exit 1; }
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache: false # A release takes nothing that another run wrote.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make dist DIST_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  registry:
    needs: [test, dist]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write # cosign signs as this workflow, with no key to keep.
    env:
      PREFIX: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
        with:
          version: v3.19.0
      - uses: sigstore/cosign-installer@v3
      # helm and cosign use docker's login.
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ secrets.REGISTRY_USERNAME }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Push and sign the image
        run: |
          image=$PREFIX/kube-auth-exporter
          date=$(TZ=UTC git log -1 --format=%cd --date=format-local:%Y%m%d-%H:%M:%S)
          docker buildx build --push --platform linux/amd64,linux/arm64 --tag "$image:$(cat VERSION)" \
            --build-arg "REVISION=$(git rev-parse HEAD)" --build-arg "DATE=$date" --metadata-file image.json .
          cosign sign --yes --recursive "$image@$(jq -er '."containerimage.digest"' image.json)"
      - name: Push and sign the chart
        shell: bash # For pipefail.
        run: |
          helm push "dist/kube-auth-exporter-$(cat VERSION).tgz" "oci://$PREFIX/charts" 2>&1 | tee chart.log
          cosign sign --yes "$PREFIX/charts/kube-auth-exporter@$(sed -n 's/^Digest: //p' chart.log)"

  archives:
    needs: registry
    runs-on: ubuntu-24.04
    permissions:
      contents: write # To make the release.
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: sigstore/cosign-installer@v3
      - name: Sign the checksums
        run: cosign sign-blob --yes --bundle dist/sha256sums.txt.bundle dist/sha256sums.txt
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag \
            --notes "CHANGELOG.md lists the changes and the steps of an upgrade."
