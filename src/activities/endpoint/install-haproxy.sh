#!/bin/sh
# Puts a config that HAProxy has just accepted in place, and then the static pod. Each is one rename.
set -eu
config=$1 manifest=$2 take_over=$3 port=$4
shift 4
files="/etc/haproxy/haproxy.cfg /etc/kubernetes/manifests/haproxy.yaml"

refuse() {
  printf '{"%s":"%s"}' "$1" "$2" >/dev/termination-log
  exit
}

# A kubelet that loses its balancer is out of reach, and so beyond repair from here.
# shellcheck disable=SC2013 # Ports are single words.
for used in $(cat /etc/kubernetes/*.conf 2>/dev/null | sed -nE 's#.*https://(127\.0\.0\.1|localhost):([0-9]+).*#\2#p'); do
  [ "$used" = "$port" ] || ! grep -qsE "^[[:space:]]*bind .*:$used\b" /etc/haproxy/haproxy.cfg || refuse portInUse "$used"
done
for backend in "$@"; do
  host=$(echo "${backend%:*}" | tr -d '[]')
  if timeout 5 nc -w 3 "$host" "${backend##*:}" </dev/null >/dev/null 2>&1; then is_reached=true && break; fi
done
[ -n "${is_reached:-}" ] || refuse unreachable "$1"

for file in $files; do
  if [ -f "$file" ] && ! grep -q '^# Managed by Slipway' "$file"; then
    [ "$take_over" = true ] || refuse foreign "$file"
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
