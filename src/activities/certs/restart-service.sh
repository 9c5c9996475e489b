#!/bin/sh
# Has systemd restart RKE2 or K3s. The service runs this pod's kubelet, so the work must not depend on this pod.
set -eu
unit=$1 product=$2 data=$3 mode=$4
on_host systemctl reset-failed "$unit"
if [ "$mode" = restart ]; then
  on_host systemctl restart --no-block "$unit"
  exit 0
fi

# shellcheck disable=SC2016 # The inner shell expands it.
where() { on_host sh -c 'PATH=$PATH:/opt/rke2/bin command -v "$1"' sh "$1"; }
systemctl=$(where systemctl)
program=$(where "$product")
# Nothing else would start a stopped service, so the start runs however the rotation ends.
# The unit goes on if this pod ends with the service. If not, the pod reports the unit's error.
log=/run/slipway-rotate-certs.log
on_host rm -f "$log"
on_host systemd-run --collect --unit slipway-rotate-certs --service-type oneshot --property "StandardOutput=file:$log" \
  --property "ExecStartPre=$systemctl stop $unit" \
  --property "ExecStopPost=$systemctl start --no-block $unit" \
  "$program" certificate rotate --data-dir "$data" || {
  code=$?
  on_host tail -n 5 "$log" >&2
  exit "$code"
}
