#!/bin/sh
# Runs a user's command on the node. A kubelet may run a pod again after a boot, and the command must run once.
set -eu
boot=$(on_host cat /proc/sys/kernel/random/boot_id)
if [ "$boot" != "$1" ]; then
  echo "The node rebooted during the command, so it may not have finished. To reboot after a command, set reboot" >&2
  exit 1
fi
shift
on_host "$@"
