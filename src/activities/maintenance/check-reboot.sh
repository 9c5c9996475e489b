#!/bin/sh
# Says whether the node's distribution asks for a reboot.
set -eu
say() {
  echo "{\"required\":$1}" >/dev/termination-log
  exit 0
}

# Those of Debian and Ubuntu, and that of SUSE.
for sentinel in /var/run/reboot-required /run/reboot-needed; do
  if on_host test -e "$sentinel"; then say true; fi
done

# A kernel's package writes no sentinel. Only the hook of some other package does.
running=$(on_host uname -r)
installed=$(on_host ls /boot 2>/dev/null | sed -n 's/^vmlinu[xz]-\([0-9]*\.[0-9].*\)/\1/p')
[ "$(printf '%s\n' "$installed" "$running" | on_host sort -V | tail -n 1)" = "$running" ] || say true
# Debian also publishes a new kernel under the name of the old one.
built=$(on_host uname -v | sed -n 's/.* Debian \([^ ]*\).*/\1/p')
# shellcheck disable=SC2016 # dpkg-query expands it.
packaged=$(on_host dpkg-query --show --showformat '${Version}' "linux-image-$running" 2>/dev/null || true)
[ -z "$built" ] || [ "${packaged:-$built}" = "$built" ] || say true

if host_has needs-restarting; then
  # Its exit code is also 1 for an error.
  if report=$(on_host LC_ALL=C needs-restarting -r); then say false; fi
  case $report in *"Reboot is required"*) say true ;; *) exit 1 ;; esac
fi
if host_has dpkg || host_has zypper; then say false; fi
say null
