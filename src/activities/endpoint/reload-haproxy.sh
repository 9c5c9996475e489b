#!/bin/sh
# Runs in HAProxy's own container. Its old workers finish their streams while new ones take over.
set -eu
socket=$1

kill -USR2 1
for _ in $(seq 50); do
  if [ -S "$socket" ]; then
    # Should an earlier config come back, its socket must be made anew.
    for other in "${socket%/*}"/*.sock; do [ "$other" = "$socket" ] || rm -f "$other"; done
    exit
  fi
  sleep 0.2
done
exit 1
