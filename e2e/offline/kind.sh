# Docker, kind, a node image and the stand-in image.
host_programs=(ip:iproute2 iptables:iptables debootstrap:debootstrap pgrep:procps)

download_engine() {  # unpacked, not installed, so that no system service starts
  mkdir -p apt/lists/partial debs
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $engine_release main" >apt/sources.list
  local apt=(apt-get -qq -o APT::Sandbox::User=root)
  local newer=("${apt[@]}" -o Dir::Etc::SourceList="$out/apt/sources.list" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$out/apt/lists" -o Dir::Cache="$out/apt")
  "${newer[@]}" update
  "${newer[@]}" download kind docker.io docker-cli containerd etcd-server
  "${apt[@]}" download runc tini busybox-static
  for deb in *.deb; do dpkg -x "$deb" debs; done
  rm -r apt ./*.deb
}

pack_control_plane() {  # One image answers to every name that kubeadm asks for.
  cp conda/bin/{kube-{apiserver,controller-manager,scheduler,proxy},coredns} root/usr/local/bin/
  cp debs/usr/bin/etcd root/usr/local/bin/etcd-3.5
  install /dev/stdin root/usr/local/bin/etcd <<'SH'
#!/bin/bash
# kubeadm passes the flags of etcd 3.6.
set -- "${@/--feature-gates=InitialCorruptCheck/--experimental-initial-corrupt-check}"
exec etcd-3.5 "${@/--watch-progress/--experimental-watch-progress}"
SH
  printf '%s\n' '. {' health ready 'kubernetes cluster.local in-addr.arpa' '}' >root/Corefile
  local names
  mapfile -t names < <(conda/bin/kubeadm config images list --kubernetes-version "$(conda/bin/kubeadm version -o short)")
  pack_image root control-plane.tar '"Entrypoint": ["sh", "-c", "exec coredns -conf /Corefile"]' "${names[@]}"
  rm root/Corefile root/usr/local/bin/*
}

pack_node() {
  cp -r "$here/node/." root/
  cp conda/bin/kube{adm,let,ctl} debs/usr/bin/{containerd,containerd-shim-runc-v2,ctr} root/usr/local/bin/
  conda/bin/kubeadm version -o short >root/kind/version
  mv control-plane.tar root/kind/
  install -D debs/bin/busybox pause/bin/sleep
  pack_image pause root/kind/pause.tar '"Cmd": ["sleep", "1000000000"]' localhost/pause:1
  pack_image root node.tar '"Entrypoint": ["bash", "/kind/boot"]' localhost/kind-node:1
}

assemble() {
  micromamba create -y -q -p "$out/conda" -c conda-forge "${conda_packages[@]}" &
  local conda=$!
  download_engine
  debian_root root systemd,runc,containernetworking-plugins,iptables,iproute2,procps,python3
  : >root/etc/machine-id
  pack_image root stand-in.tar '"Cmd": ["python3"]' localhost/stand-in:1
  wait "$conda"
  pack_control_plane
  pack_node
  rm -r root pause
  mkdir tools
  ln -s "$out"/conda/bin/{kubectl,helm,stern} tools/
}
