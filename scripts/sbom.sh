#!/bin/sh
# Usage: sbom.sh BINARY DOCUMENT VERSION
# Writes a CycloneDX list of the modules in a binary, from the binary alone.
set -eu
export SYFT_CHECK_FOR_APP_UPDATE=false SYFT_FORMAT_PRETTY=true
# The entry for the file itself would hold the build directory's path.
export SYFT_FILE_METADATA_SELECTION=none
syft scan -q "file:$1" --override-default-catalogers go-module-binary-cataloger \
	--source-name kube-auth-exporter --source-version "$3" -o "cyclonedx-json=$2.raw"
# These differ in every run: two optional fields, and the binary's ID, which is a hash of its path.
sed -E -e '/^ *"(serialNumber|timestamp)": .*,$/d' \
	-e 's/"bom-ref": "[0-9a-f]+"/"bom-ref": "kube-auth-exporter"/' "$2.raw" >"$2"
rm "$2.raw"
