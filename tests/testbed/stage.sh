# What the staging scripts share. They change the machine they run on, so they refuse to run anywhere but the bed.
[ "$(cat /etc/hostname)" = testbed ] || { echo "run this inside the test bed only" >&2; exit 1; }

# unit NAME LINE...: writes a unit file. One for a service starts in its [Service] section.
unit() {
  local name=$1
  shift
  [[ $name != *.service ]] || set -- '[Service]' "$@"
  printf '%s\n' "$@" >"/run/systemd/system/$name"
}

# disk NAME OPTIONS: mounts a tmpfs on /srv/NAME.
disk() { mkdir -p "/srv/$1" && mount -t tmpfs -o "$2" "${1##*/}" "/srv/$1"; }

fill() { mkdir -p "$(dirname "$2")" && head -c "$1" /dev/zero >"$2"; }

# container NAME ARGUMENT...: starts a container. The image is bb:1, which is BusyBox alone.
container() { docker run -d --network none --stop-timeout 1 --name "$@" >/dev/null; }

make_image() {
  docker image inspect bb:1 >/dev/null 2>&1 && return
  local root applet
  root=$(mktemp -d)
  mkdir "$root/bin"
  cp /bin/busybox "$root/bin"
  for applet in $(busybox --list); do [ "$applet" = busybox ] || ln -s busybox "$root/bin/$applet"; done
  tar -C "$root" -c . | docker import - bb:1 >/dev/null
}

id app >/dev/null 2>&1 || useradd -r app
