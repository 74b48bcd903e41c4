#!/bin/sh
# Runs a runner on another machine: opdiff run -t "command:examples/command/over_ssh.sh HOST 'RUNNER'"
# RUNNER is a shell command there.
set -eu
host=$1 runner=$2 model=$3 inputs=$4 outputs=$5
name=$(basename "$model")

# One connection carries the files there, and the outputs and the runner's exit status back.
tar -c -C "$(dirname "$model")" "$name" -C "$(dirname "$inputs")" inputs | ssh "$host" "
    work=\$(mktemp -d) && trap 'rm -rf \"\$work\"' EXIT && cd \"\$work\" && tar -x && mkdir outputs &&
    $runner $name inputs outputs >&2 && tar -c -C outputs ." > "$outputs.tar"
tar -x -C "$outputs" -f "$outputs.tar"
