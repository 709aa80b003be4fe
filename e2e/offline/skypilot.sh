# An image that SkyPilot can provision offline, and what its API server needs to run offline.
host_programs=(debootstrap:debootstrap rsync:rsync socat:socat nc.openbsd:netcat-openbsd ssh:openssh-client git:git)

pack_pod_image() {  # SkyPilot's start script installs whatever is missing, so the image must lack nothing.
  debian_root root openssh-server,rsync,curl,wget,netcat-openbsd,gcc,patch,pciutils,fuse3,sudo,procps,python3,python3-venv,python-is-python3,ca-certificates
  install -D "$(command -v uv)" root/root/.local/bin/uv
  chroot root /usr/bin/python3 -m venv $runtime
  # Compiled by the image's own Python, since the host's may be another version.
  uv pip install -q --link-mode copy --python-version 3.11 --target "$site" -r "$here/skypilot-image.txt"
  chroot root $runtime/bin/python -m compileall -qq -j0 "${site#root}" || true  # some packages ship broken samples
  sed -i "1s|^#!.*|#!$runtime/bin/python|" "$site"/bin/*
  mv "$site"/bin/* "root$runtime/bin/"
  pack_image root sky.tar '"Cmd": ["bash"]' localhost/sky:1
}

prepare_server() {
  # The server builds SkyPilot's wheel for each launch.
  python -m pip download -q -d wheelhouse setuptools==84.2.1 wheel==0.48.0 packaging==26.4
  # It watches a managed job only while it reaches the internet. This copy checks its own port instead.
  mkdir server
  cp -a "$site/sky" server/
  sed -i "s|^_TEST_IP_LIST = .*|_TEST_IP_LIST = ['http://127.0.0.1:' + os.environ.get('SKYPILOT_API_SERVER_LOCAL_PORT', '46580') + '/docs']|" \
    server/sky/backends/backend_utils.py
}

runtime=/root/skypilot-runtime
site=root$runtime/lib/python3.11/site-packages

assemble() {
  command -v uv >/dev/null || fail "it needs uv on PATH; run it through make"
  pack_pod_image
  prepare_server
  rm -r root
}
