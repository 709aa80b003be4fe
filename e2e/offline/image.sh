# Making images without a registry.

install_programs() {  # PROGRAM:PACKAGE...
  local missing=()
  for pair in "$@"; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
  fi
}

debian_mirror() { apt-get indextargets --format '$(REPO_URI)' | grep -v security | sed -n 1p; }

debian_root() {  # FOLDER PACKAGE,PACKAGE...
  debootstrap --variant=minbase --include="$2" "$image_release" "$1" "$(debian_mirror)" >"$out/debootstrap.log"
  rm -rf "$1"/var/cache/apt/archives/*.deb "$1"/usr/share/{doc,locale,man}
}

pack_image() {  # ROOT ARCHIVE CONFIG_JSON TAG...: one layer, in the format of `docker save`
  local work tags
  work=$(mktemp -d -p "$out")
  tags=$(printf ',"%s"' "${@:4}")
  tar -C "$1" -cf "$work/layer.tar" .
  cat >"$work/config.json" <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {$3, "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "UV_OFFLINE=1"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [${tags#,}], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
  tar -C "$work" -cf "$2" manifest.json config.json layer.tar
  rm -r "$work"
}
