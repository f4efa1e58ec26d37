# shellcheck shell=bash
# The licences of the libraries that are linked into what we ship.

# Prints "NAME VERSION FOLDER" for each crate that a shipped program has.
linked_crates() {
    local name version folders
    {
        crates_of --package lostwax-thin --target "$UEFI_TARGET" &&
            crates_of --package lostwax-images --package lostwax-board --package lostwax-tables
    } | grep -v '^lostwax-' | cut -d ' ' -f 1,2 | sort --unique | while read -r name version; do
        folders=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}")
        echo "$name $version ${folders[0]}"
    done
}

crates_of() {
    scripts/cargo tree --quiet --locked --edges normal,no-proc-macro --prefix none "$@" | grep .
}

# The same for the provider's modules.
linked_modules() {
    scripts/go list -deps -f \
        '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' | sort --unique
}

# Reads such lines, and prints each library's notices. A text that came before is only named.
print_notices() {
    local name version folder file digest
    local -A first=()
    while read -r name version folder; do
        printf '\n======== %s %s\n' "$name" "$version"
        [[ ! -f $folder/Cargo.toml ]] || grep -m 1 '^license' "$folder/Cargo.toml" || true
        while read -r digest file; do
            printf '\n-------- %s\n' "${file##*/}"
            if [[ ${first[$digest]:-} ]]; then
                echo "As ${first[$digest]}, above."
            else
                cat "$file"
                first[$digest]="${file##*/} of $name $version"
            fi
        done < <(find "$folder" -maxdepth 1 -type f -regextype egrep \
            -iregex '.*/(licen[cs]e|copying|copyright|notice)[^/]*' -exec sha256sum {} + | sort -k 2)
    done
}

third_party_notices() {
    echo "Lostwax's programs and its Terraform provider are linked with these libraries."
    { linked_crates && linked_modules; } | print_notices
}
