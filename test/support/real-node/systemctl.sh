#!/bin/sh
# Stands in for "systemctl restart kubelet": it returns once the old process has gone. init.sh starts the new one.
set -eu
[ "$*" = "restart kubelet" ]
pid=$(cat /run/kubelet.pid)
echo "$pid" >>/run/kubelet.restarts
kill "$pid"
while kill -0 "$pid" 2>/dev/null; do sleep 0.05; done
