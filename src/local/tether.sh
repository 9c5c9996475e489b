#!/bin/sh
# Runs a program, and kills it when standard input closes: that happens even if the parent was killed.
exec 3<&0
"$@" </dev/null 3<&- &
program=$!
{
  read -r _ <&3
  kill -KILL "$program"
} &
watcher=$!
wait "$program"
status=$?
kill "$watcher" 2>/dev/null
exit "$status"
