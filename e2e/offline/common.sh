# Shared by `engine` and `build`. Each cache folder is named after what it is built from, so an edit rebuilds it.
source "$here/versions.sh"

digest() { (cd "$here" && find "$@" -type f | LC_ALL=C sort | xargs cat | sha256sum | cut -c1-12); }

cache=${XDG_CACHE_HOME:-$HOME/.cache}/nemo-k8s-e2e
kind=$cache/kind-$(digest versions.sh image.sh kind.sh node)
skypilot=$cache/skypilot-$(digest versions.sh image.sh skypilot.sh skypilot-image.txt)
root=$here/../..
recorder=$cache/recorder-$(digest recorder.sh ../../constraints.txt)
export PATH=$recorder/debs/usr/bin:$kind/debs/usr/bin:$kind/debs/usr/sbin:$kind/tools:$PATH:/usr/sbin

fail() {
  echo "The private Docker engine cannot run here: $1." >&2
  exit 1
}

await() {
  for _ in $(seq 480); do
    "$@" >/dev/null 2>&1 && return 0  # In a trap, a bare return gives the status from before the trap.
    sleep 0.25
  done
  echo "Timed out: $*" >&2
  return 1
}
