#!/bin/sh
# Runs a command in a network namespace of its own, with a bridge that real nodes can join. Nothing leaves it.
set -eu
if [ "$(id -u)" != 0 ] || [ "$(uname)" != Linux ]; then
  echo "The real-node tests need root on Linux, to give each node its own namespaces." >&2
  exit 1
fi
for need in unshare:util-linux ip:iproute2 containerd:containerd runc:runc busybox:busybox-static \
  /lib/systemd/systemd:systemd dbus-daemon:dbus /usr/lib/cni/ptp:containernetworking-plugins curl:curl haproxy:haproxy openssl:openssl \
  ceph:ceph-common ceph-mon:ceph-mon ceph-mgr:ceph-mgr ceph-osd:ceph-osd ceph-mds:ceph-mds; do
  command -v "${need%:*}" >/dev/null || missing="${missing:-} ${need#*:}"
done
if [ -n "${missing:-}" ]; then
  echo "The real-node tests need these Debian packages:$missing" >&2
  exit 1
fi
export SLIPWAY_TEST_BRIDGE=10.200.0.1
# shellcheck disable=SC2016 # The inner shell expands these.
exec unshare --net sh -ec '
  ip link set lo up
  ip link add nodes type bridge
  ip address add "$SLIPWAY_TEST_BRIDGE/24" dev nodes
  ip link set nodes up
  exec "$@"' sh "$@"
