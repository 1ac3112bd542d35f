# shellcheck shell=sh
# What every command that the lab sends to a guest can use.

# Repeats a command until it succeeds, for at most two minutes.
await() {
  for _ in $(seq 600); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.2
  done
  "$@"
}

# Prints the PIDs of the processes whose comm matches the pattern $1, and fails if there is none. `pidof` also matches
# the executable, which the agent and its supervisor share.
list_processes() {
  grep -slx "$1" /proc/[0-9]*/comm | cut -d / -f 3 | grep .
}

# Starts a daemon that outlives the console's connection.
daemon() {
  setsid "$@" >>"/run/$1.log" 2>&1 &
}
