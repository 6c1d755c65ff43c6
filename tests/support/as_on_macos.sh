#!/bin/sh
# Run a command on Linux as macOS would see it: no /proc, so no warm forks and no write filter, and
# `ps` refused. psutil still lists processes, as it does there. hames must be installed editable.
set -eu
[ -n "${HIDDEN_PROC:-}" ] || HIDDEN_PROC=$(mktemp -d) exec unshare --map-root-user --mount "$0" "$@"
mkdir "$HIDDEN_PROC/proc"
mount --rbind /proc "$HIDDEN_PROC/proc"
for file in "$(python -c 'import site; print(site.getsitepackages()[0])')"/*hames*.pth; do
  printf '%s\nimport psutil; psutil.PROCFS_PATH = "%s"\n' "$(cat "$file")" "$HIDDEN_PROC/proc" >"$HIDDEN_PROC/start.pth"
  mount --bind "$HIDDEN_PROC/start.pth" "$file"
done
! command -v ps >/dev/null || mount --bind /dev/null "$(command -v ps)"
mount -t tmpfs none /proc
test ! -e /proc/self
exec "$@"
