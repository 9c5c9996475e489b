#!/bin/sh
# Has the kubelet replace static pods, by one atomic change to each manifest: none is ever missing.
set -eu
token=$1
shift
umask 077
cd /etc/kubernetes
mkdir -p .slipway

for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
  [ -f "manifests/$component.yaml" ] || [ ! -f "$component.yaml" ] || mv "$component.yaml" manifests/
done

for component in "$@"; do
  manifest=manifests/$component.yaml
  cp -p "$manifest" .slipway/manifest
  tr -d '\r' <"$manifest" | awk -v mark="slipway.dev/restart: \"$token\"" '
    function indent(line) { match(line, /^ */); return substr(line, 1, RLENGTH) }
    /^ *slipway\.dev\/restart:/ { next }
    /^ *(#|$)/ { print; next }
    opened { print (length(indent($0)) > length(field) ? indent($0) : field "  ") mark; opened = 0; done = 1 }
    /^[^ ]/ {
      if (inside && !done) { print field "annotations:\n" field "  " mark; done = 1 }
      inside = /^metadata: *$/
      print
      next
    }
    inside && field == "" { field = indent($0) }
    inside && $0 ~ "^" field "annotations:" {
      if ($0 !~ /annotations: *([{] *[}]|null)? *$/) exit 1
      print field "annotations:"
      opened = 1
      next
    }
    { print }
    END { exit !done }
  ' >.slipway/manifest || {
    echo "cannot add an annotation to $manifest. Write its metadata in YAML's block style" >&2
    exit 1
  }
  sync
  mv .slipway/manifest "$manifest"
done
sync
rm -f .slipway/restart-owed
echo '{}' >/dev/termination-log
