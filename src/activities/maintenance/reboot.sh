#!/bin/sh
# Reboots the node. A kubelet may run a pod again after the boot, so this does nothing under another boot id.
set -eu
boot=$(on_host cat /proc/sys/kernel/random/boot_id)
[ "$boot" = "$1" ] || exit 0

# Before systemd 257, root's reboot ignores an inhibitor. --check-inhibitors would also refuse for a user who is logged in.
defer_for_inhibitor() {
  text='"([^"\\]|\\.)*"'
  on_host busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager ListInhibitors 2>/dev/null |
    grep -oE "\"[a-z:-]*shutdown[a-z:-]*\" $text $text \"block(-weak)?\" [0-9]+ [0-9]+" |
    sed -E "s/^\"[^\"]*\" ($text) ($text) \"[^\"]*\" [0-9]+ ([0-9]+)$/\1 (process \5) to end its inhibitor: \3/" |
    head -n 1 | grep . >/dev/termination-log || return 0
  exit 75
}

defer_for_inhibitor
# A kexec skips the firmware, and a soft reboot keeps the kernel.
on_host SYSTEMCTL_SKIP_AUTO_KEXEC=1 SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT=1 systemctl reboot || {
  code=$?
  defer_for_inhibitor
  exit "$code"
}
