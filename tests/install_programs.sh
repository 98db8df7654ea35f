#!/bin/sh
# Installs the programs that `make test` drives, or those named, with the system's package manager.
set -eu

[ "$(id -u)" = 0 ] && as_root= || as_root=sudo
policy=/usr/sbin/policy-rc.d

# Debian starts a server as it installs it, unless a policy forbids that. The tests start their own.
forbid_services() {
  [ ! -e $policy ] || return 0
  trap '$as_root rm -f $policy' EXIT
  trap 'exit 1' HUP INT TERM
  printf '#!/bin/sh\nexit 101\n' | $as_root tee $policy >/dev/null
  $as_root chmod +x $policy
}

# install DEBIAN_PACKAGE OTHER_PACKAGE
install() {
  if command -v apt-get >/dev/null; then
    [ -n "${updated:-}" ] || $as_root apt-get update -qq
    updated=yes
    forbid_services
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

# Debian keeps Postgres's server off the PATH. The fixture in tests/heavy/conftest.py looks here too.
for folder in /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done

[ $# -gt 0 ] || set -- redis-server chromium node curl openssl
for program in "$@"; do
  command -v "$program" >/dev/null && continue
  case $program in
    redis-server)
      command -v valkey-server >/dev/null || install redis-server redis ||
        { echo "Install Redis 7 or later, and run this again." >&2; exit 1; } ;;
    node) install nodejs nodejs ;;
    postgres) install postgresql postgresql ;;
    firefox) install firefox-esr firefox ;;
    luacheck) install lua-check luacheck ;;
    *) install "$program" "$program" ;;
  esac || echo "Without $program, the checks that use it can't run." >&2
done
