#!/bin/sh
# Makes the configure script. A release tarball has it already.
set -e
cd "$(dirname "$0")"
for tool in autoreconf automake libtoolize; do
    if ! command -v $tool >/dev/null; then
        echo "autogen.sh: $tool is missing. Install the packages autoconf, automake and libtool." >&2
        exit 1
    fi
done
exec autoreconf --install
