#!/bin/sh
# Builds the Collector of manifest.yaml with the official builder, and prints the binary's path.
# Needs Go. The result is cached outside the checkout, by the manifest's checksum.
set -eu
manifest=$(cd "$(dirname "$0")" && pwd)/manifest.yaml
version=$(sed -n 's/^  version: //p' "$manifest")
folder=${XDG_CACHE_HOME:-$HOME/.cache}/otel-slurm/collector-$(sha256sum <"$manifest" | cut -c1-12)
binary=$folder/build/otelcol-slurm
if [ ! -x "$binary" ]; then
    mkdir -p "$folder"
    cd "$folder"
    # The Collector needs a newer Go than Debian's, which fetches one when allowed to.
    GOTOOLCHAIN=auto go run "go.opentelemetry.io/collector/cmd/builder@v$version" --config "$manifest" >&2
fi
echo "$binary"
