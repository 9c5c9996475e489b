#!/bin/sh
# Stands in for what RKE2 does with its certificates, as its documentation describes that.
set -eu
data=/var/lib/rancher/rke2
cd "$data"

if [ "$*" = "certificate rotate --data-dir $data" ]; then
  if [ -e error ]; then cat error >&2 && exit 1; fi
  echo "$(hostname) rotate" >>/run/harness/../systemd.log
  exec xargs -a leaves rm
fi

# An agent's certificates are new at every start. A server's are if they are missing, or parse and have under 120 days left.
[ "$1" = start ]
while read -r file; do
  case $file in server/*)
    if [ -e "$file" ] && ! openssl x509 -in "$file" -checkend $((120 * 86400)) -noout | grep -q 'will expire'; then continue; fi
    ;;
  esac
  cp /run/harness/fresh.crt "$file"
done <leaves
