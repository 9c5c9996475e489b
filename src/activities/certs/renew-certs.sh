#!/bin/sh
# Renews certificates with the node's own kubeadm: all that are named, or none.
set -eu
pki=$1 backup=$2 components=$3
shift 3
umask 077
cd /etc/kubernetes
mkdir -p .slipway

restore() {
  from=$(cat .slipway/renewing)
  cp -a "$from/pki/." "$pki"
  cp -a "$from"/*.conf .
  sync
  rm .slipway/renewing
}

host_has kubeadm || {
  echo "the node has no kubeadm. Install the one of its Kubernetes version" >&2
  exit 1
}
[ ! -f .slipway/renewing ] || restore

if [ ! -d "$backup" ]; then
  rm -rf "$backup.part"
  mkdir "$backup.part"
  cp -a "$pki/." "$backup.part/pki"
  cp -a manifests "$backup.part"
  for file in admin.conf super-admin.conf controller-manager.conf scheduler.conf; do
    [ ! -f "$file" ] || cp -a "$file" "$backup.part"
  done
  mv "$backup.part" "$backup"
fi

# Both notes reach the disk before any certificate changes, so that no crash can lose the restart.
for component in $components; do echo "$component"; done >>.slipway/restart-owed
echo "$backup" >.slipway/renewing.new
sync
mv .slipway/renewing.new .slipway/renewing
sync
for name in "$@"; do
  on_host kubeadm certs renew "$name" --cert-dir "$pki" || {
    restore
    echo "kubeadm did not renew $name, so the old files are back" >&2
    exit 1
  }
done
sync
rm .slipway/renewing
echo '{}' >/dev/termination-log
