#!/bin/sh
# Puts a config that HAProxy has just accepted in place, and then the static pod. Each is one rename.
set -eu
config=$1 manifest=$2 take_over=$3
files="/etc/haproxy/haproxy.cfg /etc/kubernetes/manifests/haproxy.yaml"

for file in $files; do
  if [ -f "$file" ] && ! grep -q '^# Managed by Slipway' "$file"; then
    if [ "$take_over" != true ]; then
      printf '{"foreign":"%s"}' "$file" >/dev/termination-log
      exit
    fi
    cp -p "$file" "/etc/haproxy/${file##*/}.before-slipway"
  fi
done

# The kubelet would read a half-written file in its own folder, so the new one starts out beside that.
replace() {
  printf %s "$2" >"$3"
  chmod 644 "$3"
  sync
  if cmp -s "$3" "$1"; then rm "$3"; else mv "$3" "$1"; fi
}
mkdir -p /etc/kubernetes/manifests
replace /etc/haproxy/haproxy.cfg "$config" /etc/haproxy/.haproxy.cfg.new
replace /etc/kubernetes/manifests/haproxy.yaml "$manifest" /etc/kubernetes/.haproxy.yaml.new
sync
echo '{}' >/dev/termination-log
