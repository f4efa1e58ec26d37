#!/bin/sh
# place.sh FOLDER PATH-IN-BASE64: puts the one entry of the folder at that path, as root's.
set -eu
path=$(echo "$2" | base64 --decode)
mkdir -p "$(dirname "$path")"
find "$1" -mindepth 1 -maxdepth 1 -exec cp --recursive --no-target-directory -- {} "$path" \;
[ -e "$path" ]
if command -v restorecon >/dev/null; then
    restorecon -R "$path"
fi
