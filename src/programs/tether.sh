#!/bin/sh
# Runs a program, and kills it when descriptor 3 closes: that happens even if the parent was killed.
exec 4<&0
"$@" <&4 3<&- 4<&- &
program=$!
{
  read -r _ <&3
  kill -KILL "$program"
} >/dev/null 2>&1 4<&- &
watcher=$!
wait "$program"
status=$?
kill "$watcher" 2>/dev/null
exit "$status"
