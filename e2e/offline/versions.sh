# Debian's archive keeps only the latest revision of a package, so its pins are the releases.
conda_packages=(kubernetes-{server,node,client}=1.34.3 coredns=1.8.4 kubernetes-helm=4.2.0 stern=1.34.0)
image_release=bookworm
engine_release=trixie  # kind 0.27, Docker 26.1, containerd 1.7, etcd 3.5
