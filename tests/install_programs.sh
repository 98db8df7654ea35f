#!/bin/sh
# Installs the programs that the tests drive, or those named, with the system's package manager.
set -eu

install() {
  [ "$(id -u)" = 0 ] && as_root= || as_root=sudo
  if command -v apt-get >/dev/null; then
    [ -n "${updated:-}" ] || $as_root apt-get update -qq
    updated=yes
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
  elif command -v dnf >/dev/null; then
    $as_root dnf install -y "$2"
  elif command -v apk >/dev/null; then
    $as_root apk add "$2"
  elif command -v brew >/dev/null; then
    brew install "$2"
  else
    return 1
  fi
}

[ $# -gt 0 ] || set -- redis-server chromium docker-compose node curl openssl
for program in "$@"; do
  command -v "$program" >/dev/null && continue
  case $program in
    redis-server)
      command -v valkey-server >/dev/null || install redis-server redis ||
        { echo "Install Redis 7 or later, and run this again." >&2; exit 1; } ;;
    node) install nodejs nodejs || echo "Without node, its tests can't run." >&2 ;;
    *) install "$program" "$program" || echo "Without $program, its tests can't run." >&2 ;;
  esac
done
