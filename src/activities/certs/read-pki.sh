#!/bin/sh
# Prints what a rotation needs to know of a control-plane node, one fact a line, and no key.
set -eu
pki=$1
cd /etc/kubernetes

for file in "$pki"/*.crt "$pki"/etcd/*.crt; do
  [ -f "$file" ] || continue
  name=${file#"$pki"/}
  echo "cert ${name%.crt} $(sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$file" | base64 | tr -d '\n')"
  [ ! -f "${file%.crt}.key" ] || echo "key ${name%.crt}"
done
for file in admin.conf super-admin.conf controller-manager.conf scheduler.conf; do
  [ -f "$file" ] || continue
  echo "cert $file $(sed -n 's/.*client-certificate-data"\{0,1\}: *["'\'']\{0,1\}\([A-Za-z0-9+/=]*\).*/\1/p' "$file" | head -n 1)"
done
for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
  if [ -f "manifests/$component.yaml" ]; then
    echo "manifest $component $(sed -n 's|^ *slipway.dev/restart: *"\{0,1\}\([a-z0-9]*\).*|\1|p' "manifests/$component.yaml")"
    tr -d '\r' <"manifests/$component.yaml" | grep -q '^metadata: *$' || echo "odd $component"
  elif [ -f "$component.yaml" ]; then
    echo "stray $component"
  fi
done
[ ! -f .slipway/restart-owed ] || sed 's/^/owed /' .slipway/restart-owed
[ ! -f .slipway/renewing ] || echo interrupted
