#!/bin/sh
# Has systemd run a user's command, and watches it. The command does not depend on this pod, and a later pod watches on.
set -eu
id=$1 try=$2 boot=$3 seconds=$4
shift 4
dir=/var/log/slipway/$id unit=slipway-run-$id

say() {
  echo "$1" >/dev/termination-log
  exit 0
}
# shellcheck disable=SC2016 # The inner shell expands it.
save() { on_host sh -ec 'umask 077; mkdir -p "${1%/*}"; cat >"$1.new"; sync "$1.new"; mv "$1.new" "$1"' sh "$dir/$1"; }
load() { on_host cat "$dir/$1" 2>/dev/null || true; }
show() { on_host systemctl show --value --property "$1" "$unit"; }

# Also waits for the command of a run that was terminated. systemd is away for a moment when it is upgraded.
settle() {
  until running=$(on_host systemctl list-units --no-legend --state activating,running,deactivating 'slipway-run-*') &&
    [ -z "$running" ]; do sleep 1; done
  [ "$(show SubState)" != dead ] || return 0
  code=$(show ExecMainStatus) outcome=exited
  [ "$(show ExecMainCode)" = 1 ] || code=$((128 + code))
  [ "$(show Result)" != timeout ] || outcome=timedOut
  echo "{\"outcome\":\"$outcome\",\"exitCode\":$code}" | save result
  # A unit that has succeeded stays active, and so do the daemons that its command has started.
  [ "$outcome $code" = "exited 0" ] || on_host sh -c "systemctl stop $unit; systemctl reset-failed $unit" 2>/dev/null || true
}

host_has systemd-run || say '{"outcome":"noSystemd"}'
settle
result=$(load result)
[ "$result" != '{"outcome":"exited","exitCode":0}' ] || say "$result"
if [ "$(load try)" != "$try" ] && [ "$(on_host cat /proc/sys/kernel/random/boot_id)" = "$boot" ]; then
  on_host rm -f "$dir/result"
  echo "$try" | save try
  save output </dev/null
  # In a file, since systemd would expand the variables in its own arguments.
  {
    printf 'exec </dev/null >>%s 2>&1' "$dir/output"
    for word; do
      printf " '"
      printf %s "$word" | sed "s/'/'\\\\''/g"
      printf "'"
    done
  } | save command
  on_host systemd-run --quiet --unit "$unit" --remain-after-exit --setenv HOME=/root \
    --setenv PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin \
    --property IgnoreSIGPIPE=no --property "RuntimeMaxSec=$seconds" --property TimeoutStopSec=60 /bin/sh "$dir/command"
  settle
  result=$(load result)
fi
[ -n "$result" ] || result='{"outcome":"lost"}'
say "$result"
