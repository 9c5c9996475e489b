#!/bin/sh
# Prints RKE2's config files, or the one file that is named, each as its name and its base64. Run it only by exec.
set -eu
cd /etc/rancher/rke2
[ $# -gt 0 ] || set -- config.yaml config.yaml.d/*
for file in "$@"; do
  [ ! -f "$file" ] || printf '%s %s\n' "$(base64 <"$file" | tr -d '\n')" "$file"
done
