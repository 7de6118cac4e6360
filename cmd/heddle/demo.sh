#!/bin/sh
# Checksums every Go file below the current directory as one array, on three nodes. Usage: demo.sh HEDDLE
set -eu
heddle=$1
dir=$(mktemp -d)
export HEDDLE_CONTEXT="$dir/data/admin.json"

print_command() { printf '\n$ heddle %s\n' "$*"; }
run_command() { print_command "$@"; "$heddle" "$@"; }
run_truncated() { print_command "$@"; "$heddle" "$@" >"$dir/out"; head -n 8 "$dir/out"; echo "... $(wc -l <"$dir/out") lines in total"; }

print_command dev --nodes 3 --cpu 2 --mem 2G '&'
"$heddle" dev --nodes 3 --cpu 2 --mem 2G --data-dir "$dir/data" --listen 127.0.0.1:0 >/dev/null 2>"$dir/log" &
dev_pid=$!
trap 'kill $dev_pid 2>/dev/null; wait $dev_pid || cat "$dir/log" >&2; rm -rf "$dir"' EXIT
trap 'exit 130' INT TERM
"$heddle" status --wait 2m >/dev/null
run_command node list

find . -name '*.go' -not -path './.*' | sort >"$dir/files"
sed "s/.*/sha256sum '&'/" "$dir/files" >"$dir/commands"
print_command submit --name checksums --commands FILE
id=$("$heddle" submit --name checksums --commands "$dir/commands")
echo "$id"
run_command wait "$id"
run_truncated app tasks "$id"
run_truncated logs "$id"
sha256sum --check --quiet "$dir/out"
[ "$(wc -l <"$dir/out")" = "$(wc -l <"$dir/files")" ]

printf '\nTasks per node:\n'
"$heddle" app tasks "$id" | grep -o 'dev-[0-9]*' | sort | uniq -c

print_command submit --cpu 64 -- true
id=$("$heddle" submit --cpu 64 -- true 2>/dev/null)
echo "$id"
run_command why "$id"

printf '\nAll %s checksums are right. Stopping the cluster.\n' "$(wc -l <"$dir/files")"
